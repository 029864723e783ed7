import { z } from 'zod';
import { listed } from '../../../src/common/blocks.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { cordonNode, uncordonNode } from '../../steps/drain/cordon.ts';
import { vmLabel } from '../../steps/drain/facts.ts';
import { emptyNode, refillNode } from '../../steps/drain/index.ts';
import { moveLeaderAway } from '../../steps/etcd/quorum.ts';
import { takeSnapshot } from '../../steps/etcd/snapshot.ts';
import type { Runbook, Step } from '../../world.ts';
import { type Departure, observeDeparture } from './facts.ts';
import { forgetNode, offerToDeleteStaleMachines } from './forget.ts';
import { consentToRemoval, kubeconfigWarning, planRemoval } from './plan.ts';
import { awaitReplicas, restoreReplicaScheduling, stopReplicaScheduling } from './storage.ts';
import { takeDown } from './take-down.ts';
import { observeStability } from './window.ts';

const input = z.object({
  cluster: z.string(),
  node: z.string(),
  force: z.boolean(),
  windowMs: z.number().positive(),
});

function remove(departure: Departure, timeouts: ClusterConfig['timeouts'], windowMs: number): Step[] {
  const { target, seat, drain, replicas, hasEtcd } = departure;
  const moving = (replicas ?? []).filter(({ canMove }) => canMove).map(({ volume }) => volume);
  const consent = consentToRemoval(departure);
  const lastChecks = [
    ...(hasEtcd ? takeSnapshot(target.cluster) : []),
    ...(seat ? [{ ...moveLeaderAway(seat.member), id: 'move-leader-again' }] : []),
  ];
  return [
    ...(seat ? [moveLeaderAway(seat.member)] : []),
    ...(replicas ? [stopReplicaScheduling(target, moving.length > 0)] : []),
    ...(moving.length > 0 ? [awaitReplicas(target, moving, timeouts.replicas)] : []),
    ...(drain
      ? [...emptyNode(target, drain, timeouts.drain), observeStability(departure, windowMs)]
      : [cordonNode(target)]),
    ...lastChecks.map((step) => ({ ...step, consent })),
    ...takeDown(departure, consent),
    ...forgetNode(departure, consent, timeouts),
  ];
}

function restoreScheduling({ target, drain }: Departure, hasBegun: (stepId: string) => boolean): Step[] {
  return [
    ...(hasBegun('longhorn-stop') ? [restoreReplicaScheduling(target)] : []),
    ...(drain ? refillNode(target, drain, hasBegun) : hasBegun('cordon') ? [uncordonNode(target)] : []),
  ];
}

function howToKeepItOut({ target, way }: Departure, program: string): string[] {
  if (way.kind === 'microvm') {
    return [
      `⚠️ The next boot or activation of ${way.host} starts it again. In the flake, remove microvm.vms.${way.guest} from ${way.host} or set its autostart to false, then switch ${way.host}.`,
    ];
  }
  if (way.kind === 'nixos')
    return [
      `⚠️ Its next boot or switch starts ${program} again. In the flake, set services.${program}.enable to false, then switch ${target.name}.`,
    ];
  return way.kind === 'dead'
    ? [
        `⚠️ Nothing was run on it. If it boots as it is, it tries to rejoin: uninstall ${program}, or take it out of the flake, first.`,
      ]
    : [];
}

export const nodeRemove: Runbook<z.output<typeof input>> = {
  name: 'node-remove',
  version: 1,
  kind: 'change',
  input,
  title: ({ node }) => `Remove ${node}`,

  async run(run, { cluster, node, force, windowMs }) {
    const { config, program } = run.world.cluster(cluster);
    const { facts: departure } = await run.phase<Departure>({
      id: 'baseline',
      observe: ({ world }) => observeDeparture(world, cluster, node, force),
      plan: (facts) => planRemoval(facts, program, windowMs),
      steps: offerToDeleteStaleMachines,
    });
    await run.phase<Departure>({
      id: 'remove',
      observe: async () => departure,
      disturbs: ({ target }) => [target.name],
      steps: (facts) => remove(facts, config.timeouts, windowMs),
      recovery: restoreScheduling,
    });

    const { target, seat, machines, drain } = departure;
    const off = (drain?.vms ?? [])
      .filter(({ fate, restarts }) => fate === 'shuts-down' && restarts !== 'after-drain')
      .map(vmLabel);
    return {
      blocks: [
        `${target.name} is out of ${cluster}.`,
        ...listed('These VMs are off:', off, 10),
        ...howToKeepItOut(departure, program),
        ...kubeconfigWarning(departure),
        'Its disks were not wiped.',
      ],
      result: {
        node: target.name,
        member: seat?.member.id ?? null,
        machine: machines?.own?.name ?? null,
        wasDead: departure.way.kind === 'dead',
      },
    };
  },
};
