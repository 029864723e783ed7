import { type Block, listed } from '../../../src/common/blocks.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import type { Verdict } from '../../../src/etcd/quorum.ts';
import { requireSameBoot } from '../../../src/kube/nodes.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { allOf, type Step, type World } from '../../world.ts';
import { requireDrainable } from '../drain/facts.ts';
import { describeDrain, drainConsequences } from '../drain/plan.ts';
import { describeInterruption, requireAllowed } from '../etcd/quorum.ts';
import { factsFrom, isBroken, type MachineFacts, observeMachine } from './observe.ts';
import { disruptionOf, takeOutOfService } from './out-of-service.ts';
import { verdictsFor } from './verdict.ts';

/**
 * Machines on one physical host that go down together: some of its guests, and itself if it is a Node. Stopped guests that
 * come up with them are among them, last.
 */
export interface HostFacts {
  host: string;
  bootId: string;
  machines: MachineFacts[];
  /** One for each cluster that has an etcd member among them. */
  verdicts: (Verdict & { cluster: string })[];
}

export async function observeHost(world: World, host: string, names: string[]): Promise<HostFacts> {
  const [observations, bootId] = await Promise.all([
    Promise.all(names.map((name) => observeMachine(world, name))),
    readBootId(world.ssh(host)),
  ]);
  requireSameBoot(host, bootId, observations.find(({ machine }) => !machine.isGuest)?.node);
  const verdicts = verdictsFor('restart', observations).map(requireAllowed);
  const machines = await Promise.all(
    observations.map((seen) => {
      const neighbours = observations.filter(({ machine }) => machine.cluster === seen.machine.cluster);
      return factsFrom(
        world,
        seen,
        neighbours.map(({ machine }) => machine.node),
      );
    }),
  );
  for (const { drain } of machines) if (drain) requireDrainable(drain);
  return { host, bootId, machines, verdicts };
}

export function takeHostOutOfService(
  { host, machines, verdicts }: HostFacts,
  what: 'whole' | 'machines',
): Step[] {
  return takeOutOfService(machines, {
    comesBack: true,
    host: what === 'whole' ? host : undefined,
    quorum: verdicts.length > 0 ? disruptionOf('restart', machines) : undefined,
  });
}

/** `own` is what the command itself has to say, and to be bound to. */
export function planOnHost(
  facts: HostFacts,
  own: { blocks: Block[]; label: string; boundTo: unknown; warnings: string[]; alsoGated?: MachineFacts[] },
): Plan {
  const { host, machines, verdicts } = facts;
  const downtimeIn = verdicts.filter(({ decision }) => decision === 'downtime').map(({ cluster }) => cluster);
  const failing = [...machines, ...(own.alsoGated ?? [])].flatMap(({ gates }) =>
    gates.flatMap(({ failingBefore }) => failingBefore ?? []),
  );
  return {
    blocks: [
      ...own.blocks,
      { heading: 'etcd' },
      ...(verdicts.length > 0
        ? verdicts.flatMap(describeInterruption)
        : ['No member goes down, and the leader stays.']),
      ...machines.flatMap(({ subject, drain, skipped, vm }) =>
        drain || (skipped.length > 0 && !vm.isStopped)
          ? [
              { heading: subject.name },
              ...(drain ? describeDrain(drain) : []),
              ...listed('Skipped:', skipped),
            ]
          : [],
      ),
      ...listed({ heading: 'Failing already' }, [...new Set(failing)]),
    ],
    warnings: own.warnings,
    label: own.label,
    isRepair: machines.length > 0 && machines.every(isBroken),
    typed: downtimeIn.length > 0 ? host : undefined,
    downtimeIn,
    disturbs: [host, ...machines.map(({ subject }) => subject.node), ...downtimeIn.map(allOf)],
    boundTo: {
      own: own.boundTo,
      bootId: facts.bootId,
      machines: machines.map(({ subject, vm, node, memberId, drain }) => [
        subject.name,
        vm.booted,
        node?.uid,
        memberId,
        drain && drainConsequences(drain),
      ]),
      quorum: verdicts.map(({ decision, toleratedAfter }) => [decision, toleratedAfter]),
    },
  };
}
