import { z } from 'zod';
import { listed } from '../../../src/common/blocks.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { cordonNode, uncordonNode } from '../../steps/drain/cordon.ts';
import { vmLabel } from '../../steps/drain/facts.ts';
import { emptyNode, undoDrain } from '../../steps/drain/index.ts';
import { moveLeaderAway } from '../../steps/etcd/quorum.ts';
import { takeSnapshot } from '../../steps/etcd/snapshot.ts';
import type { Runbook, Step } from '../../world.ts';
import { observeRemoval, type RemovalFacts } from './facts.ts';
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

function remove(facts: RemovalFacts, timeouts: ClusterConfig['timeouts'], windowMs: number): Step[] {
  const { target, membership, drain, replicas, hasEtcd } = facts;
  const moving = (replicas ?? []).filter(({ canMove }) => canMove).map(({ volume }) => volume);
  const consent = consentToRemoval(facts);
  const lastChecks = [
    ...(hasEtcd ? takeSnapshot(target.cluster) : []),
    ...(membership ? [{ ...moveLeaderAway(membership.member), id: 'move-leader-again' }] : []),
  ];
  return [
    ...(membership ? [moveLeaderAway(membership.member)] : []),
    ...(replicas ? [stopReplicaScheduling(target, moving.length > 0)] : []),
    ...(moving.length > 0 ? [awaitReplicas(target, moving, timeouts.replicas)] : []),
    ...(drain
      ? [...emptyNode(target, drain, timeouts.drain), observeStability(facts, windowMs)]
      : [cordonNode(target)]),
    ...lastChecks.map((step) => ({ ...step, consent })),
    ...takeDown(facts, consent),
    ...forgetNode(facts, consent, timeouts),
  ];
}

function restoreScheduling({ target, drain }: RemovalFacts, hasBegun: (stepId: string) => boolean): Step[] {
  return [
    ...(hasBegun('longhorn-stop') ? [restoreReplicaScheduling(target)] : []),
    ...(drain ? undoDrain(target, drain, hasBegun) : hasBegun('cordon') ? [uncordonNode(target)] : []),
  ];
}

function howToKeepItOut({ target, method }: RemovalFacts, program: string): string[] {
  if (method.kind === 'microvm') {
    return [
      `⚠️ The next boot or activation of ${method.host} starts it again. In the flake, remove microvm.vms.${method.guest} from ${method.host} or set its autostart to false, then switch ${method.host}.`,
    ];
  }
  if (method.kind === 'nixos')
    return [
      `⚠️ Its next boot or switch starts ${program} again. In the flake, set services.${program}.enable to false, then switch ${target.name}.`,
    ];
  return method.kind === 'dead'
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
    const { facts } = await run.phase<RemovalFacts>({
      id: 'baseline',
      observe: ({ world }) => observeRemoval(world, cluster, node, force),
      plan: (facts) => planRemoval(facts, program, windowMs),
      steps: offerToDeleteStaleMachines,
    });
    await run.phase<RemovalFacts>({
      id: 'remove',
      observe: async () => facts,
      disturbs: ({ target }) => [target.name],
      steps: (facts) => remove(facts, config.timeouts, windowMs),
      recovery: restoreScheduling,
    });

    const { target, membership, machines, drain } = facts;
    const off = (drain?.vms ?? [])
      .filter(({ fate, restarts }) => fate === 'shuts-down' && restarts !== 'after-drain')
      .map(vmLabel);
    return {
      blocks: [
        `${target.name} is out of ${cluster}.`,
        ...listed('These VMs are off:', off, 10),
        ...howToKeepItOut(facts, program),
        ...kubeconfigWarning(facts),
        'Its disks were not wiped.',
      ],
      result: {
        node: target.name,
        member: membership?.member.id ?? null,
        machine: machines?.own?.name ?? null,
        wasDead: facts.method.kind === 'dead',
      },
    };
  },
};
