import { z } from 'zod';
import { findPhysical } from '../../src/config/inventory.ts';
import type { ClusterConfig } from '../../src/config/schema.ts';
import { shortPath } from '../../src/nix/closure.ts';
import { deploymentsOf } from '../../src/state/deployments.ts';
import { takeHostOutOfService } from '../steps/disruption/host.ts';
import type { MachineFacts } from '../steps/disruption/observe.ts';
import { returnToService } from '../steps/disruption/out-of-service.ts';
import { passHealthGates } from '../steps/gates/index.ts';
import { type Activation, observeActivation, planActivation, stageSystem } from '../steps/nix/activation.ts';
import { pinCommit } from '../steps/nix/build.ts';
import { restoreRunner } from '../steps/nix/restart-guest.ts';
import { activate, keepSystem, reconnect } from '../steps/nix/test-activation.ts';
import { forEachMachine } from '../steps/scoped.ts';
import type { Runbook, Step, World } from '../world.ts';

const input = z.object({ cluster: z.string(), host: z.string(), ref: z.string().optional() });

async function lastDeployedCommit(world: World, host: string): Promise<string | null> {
  const guests = findPhysical(world.config, host).machines.filter(({ isGuest }) => isGuest);
  const latest = await Promise.all(
    guests.map(async ({ name }) => (await deploymentsOf(world.config, name).read())?.runners[0]),
  );
  return (
    latest.filter((entry) => entry?.commit).sort((a, b) => (b?.at ?? 0) - (a?.at ?? 0))[0]?.commit ?? null
  );
}

function switchSteps(facts: Activation, { revert }: ClusterConfig['timeouts']): Step[] {
  const { machines, guests } = facts;
  return [
    ...takeHostOutOfService(facts),
    activate(facts, revert, forEachMachine(machines, putGuestBack)),
    reconnect(facts, revert),
    ...forEachMachine(machines, (machine) =>
      passHealthGates(machine, guests[machine.subject.name]?.after, machine.subject.isGuest),
    ),
    ...keepSystem(facts),
    ...returnToService(machines),
  ];
}

/** The old system's activation boots its own runners, so each guest is put back on the one that it had. */
function putGuestBack(machine: MachineFacts): Step[] {
  const { booted } = machine.vm;
  return machine.subject.isGuest && booted
    ? restoreRunner(machine, booted)
    : passHealthGates(machine, undefined, false);
}

export const hostSwitch: Runbook<z.output<typeof input>> = {
  name: 'host-switch',
  version: 2,
  kind: 'change',
  input,
  title: ({ host }) => `Switch ${host}`,

  async run(run, { cluster, host, ref }) {
    const { timeouts } = run.world.cluster(cluster).config;
    const { facts: deployed } = await run.phase({
      id: 'choose',
      observe: ({ world }) => lastDeployedCommit(world, host),
      touches: () => [{ machine: host }],
      steps: () => [],
    });
    const pinned = await pinCommit(run, cluster, ref ?? deployed ?? undefined);
    const build = await stageSystem(run, cluster, host, pinned);

    const { facts } = await run.phase<Activation | null>({
      id: 'switch',
      observe: (context) => observeActivation(context, host, build),
      touches: () => [{ machine: host }],
      plan: (seen) => (seen ? planActivation(seen, timeouts.revert) : undefined),
      steps: (seen) => (seen ? switchSteps(seen, timeouts) : []),
    });
    const system = `${pinned.commit.slice(0, 7)} (${shortPath(build.toplevel)})`;
    return {
      blocks: [
        facts
          ? `${host} now runs ${system}. A new kernel takes /host reboot.`
          : `${host} already runs ${system}. Nothing to do.`,
      ],
      result: { host, commit: pinned.commit, system: build.toplevel, changed: facts !== null },
    };
  },
};
