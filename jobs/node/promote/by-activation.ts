import { listed } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { holdServer, releaseAndStart } from '../../../src/distros/server-setup.ts';
import { describePaths } from '../../../src/nix/closure.ts';
import { done } from '../../../src/runs/api/index.ts';
import { changeOn } from '../../steps/change-on.ts';
import type { HostFacts } from '../../steps/disruption/host.ts';
import { observeHost } from '../../steps/disruption/host.ts';
import { takeOutOfService } from '../../steps/disruption/out-of-service.ts';
import { describeDrain, drainConsequences } from '../../steps/drain/plan.ts';
import { type Activation, observeActivation } from '../../steps/nix/activation.ts';
import { describeCommit, type SystemBuild } from '../../steps/nix/build.ts';
import { activate, keepSystem, reconnect } from '../../steps/nix/test-activation.ts';
import type { Context, Step } from '../../world.ts';
import type { Candidate } from './candidate.ts';
import { recordPromotion, startServer } from './joining.ts';
import { endAgentsContainers, serviceStopOf, unlessOutside } from './leftovers.ts';
import { finishOnMetal, type Method } from './method.ts';

interface Facts {
  host: HostFacts;
  /** Null if it runs that system already. */
  activation: Activation | null;
}

async function observe(context: Context, { machine }: Candidate, build: SystemBuild): Promise<Facts> {
  const activation = await observeActivation(context, machine, build, { asServer: true });
  const guests = [
    ...(activation?.machines.filter(({ subject }) => subject.isGuest).map(({ subject }) => subject.name) ??
      []),
    ...(activation?.comingBack ?? []),
    ...(activation?.unlisted.map(({ name }) => name) ?? []),
  ];
  if (guests.length > 0)
    throw new Refusal(
      `That commit would also restart ${guests.join(', ')}. Switch ${machine} to the other changes first.`,
    );
  return {
    activation,
    host: activation ?? (await observeHost(context.world, machine, [machine])),
  };
}

/** A test activation's timer may revert the system at any moment, and must never find a voter there to stop. */
function hold(candidate: Candidate): Step {
  const { cluster, machine } = candidate;
  return {
    id: 'hold',
    title: 'Keep the server from starting for now',
    effect: 'reversible',
    // The agent's service ends here, with whatever of Slipway runs in its pods.
    disrupts: serviceStopOf(candidate),
    undo: [release(candidate)],
    async act(step) {
      const script = holdServer(step.world.ssh(machine), step.world.cluster(cluster).program);
      await changeOn(step, machine, 'Holding the server', script);
      return done('Kept the server from starting until its system is proven');
    },
  };
}

function release({ cluster, machine, inside }: Candidate): Step {
  const active = inside?.install.units.filter(({ isActive }) => isActive).map(({ name }) => name) ?? [];
  return {
    id: 'release',
    title: `Put ${machine}'s service back as it was`,
    effect: 'reversible',
    async act(step) {
      const script = releaseAndStart(step.world.ssh(machine), step.world.cluster(cluster).program, active);
      await changeOn(step, machine, 'Releasing the service', script);
      return done(`Put ${machine}'s service back as it was`);
    },
  };
}

/** NixOS on bare metal, which takes its role from the flake. */
export function byActivation(build: SystemBuild, { revert }: ClusterConfig['timeouts']): Method<Facts> {
  return {
    observe: (context, candidate) => observe(context, candidate, build),
    describe({ activation, host }) {
      const pods = host.machines[0]?.drain;
      return {
        blocks: [
          describeCommit(build.flake),
          ...(activation?.warnings ?? []).map((warning) => `⚠️ ${warning}`),
          ...(activation
            ? [
                describePaths(build.toplevel, { from: activation.oldSystem, diff: activation.diff }),
                ...listed('Changes:', activation.diff.changes, 3),
              ]
            : ['It runs that system already.']),
          ...(pods ? [{ heading: 'Pods' }, ...describeDrain(pods)] : []),
        ],
        boundTo: [
          activation?.oldSystem,
          build.toplevel,
          host.machines[0]?.node?.uid,
          pods && drainConsequences(pods),
        ],
      };
    },
    steps({ activation, host }, candidate, clear) {
      const [disarm, persist] = activation ? keepSystem(activation) : [];
      const testActivation = activation
        ? [hold(candidate), activate(activation, revert), reconnect(activation, revert)]
        : [];
      const lastLook: Step = {
        ...recordPromotion(candidate),
        guard: (step) => unlessOutside(step, candidate),
      };
      return [
        ...takeOutOfService(host.machines, { comesBack: true }),
        ...testActivation,
        disarm,
        ...clear,
        lastLook,
        persist,
        ...endAgentsContainers(candidate),
        startServer(candidate),
      ].filter((step) => step !== undefined);
    },
    finish: finishOnMetal,
  };
}
