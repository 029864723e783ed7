import { z } from 'zod';
import { listed } from '../../../src/common/blocks.ts';
import type { Disruption } from '../../../src/runs/api/index.ts';
import { takeOutOfService } from '../../steps/disruption/out-of-service.ts';
import { cordonNode } from '../../steps/drain/cordon.ts';
import { leftOff } from '../../steps/drain/vm-fates.ts';
import { vmsNotRunning } from '../../steps/drain/vms.ts';
import { takeSnapshot } from '../../steps/etcd/snapshot.ts';
import type { Cluster, Runbook, Step } from '../../world.ts';
import { comebackWarnings, containerWarnings, howToKeepItOut } from './comeback.ts';
import { observeRemoval, type RemovalFacts } from './facts.ts';
import { forgetNode, offerToDeleteStaleMachines } from './forget.ts';
import { describeOutcome, localDataMemo } from './local-data.ts';
import { consentToRemoval, kubeconfigWarning, planRemoval } from './plan.ts';
import { awaitReplicas, stopReplicaScheduling } from './storage.ts';
import { takeDown } from './take-down.ts';
import { observeStability } from './window.ts';

const input = z.object({
  cluster: z.string(),
  node: z.string(),
  force: z.boolean(),
  windowMs: z.number().positive(),
});

function remove(facts: RemovalFacts, { config, program }: Cluster, windowMs: number): Step[] {
  const { target, membership, drain, replicas, hasEtcd } = facts;
  const moving = (replicas ?? []).filter(({ canMove }) => canMove).map(({ volume }) => volume);
  const consent = consentToRemoval(facts, program);
  const quorum: Disruption | undefined = membership && { action: 'remove', member: membership.member };
  return [
    ...(replicas ? [stopReplicaScheduling(target, moving.length > 0)] : []),
    ...(moving.length > 0 ? [awaitReplicas(target, moving, config.timeouts.replicas)] : []),
    ...takeOutOfService([{ subject: target, node: target, drain }], { comesBack: false, quorum }),
    drain ? observeStability(facts, windowMs) : cordonNode(target),
    ...(hasEtcd ? takeSnapshot(target.cluster) : []).map((step) => ({ ...step, consent })),
    ...takeDown(facts, consent, program),
    ...forgetNode(facts, consent, config.timeouts),
  ];
}

export const nodeRemove: Runbook<z.output<typeof input>> = {
  name: 'node-remove',
  version: 2,
  kind: 'change',
  input,
  title: ({ node }) => `Remove ${node}`,

  async run(run, { cluster, node, force, windowMs }) {
    const { config, program } = run.world.cluster(cluster);
    const steps = (seen: RemovalFacts): Step[] => remove(seen, run.world.cluster(cluster), windowMs);
    const { facts } = await run.phase<RemovalFacts>({
      id: 'baseline',
      observe: ({ world }) => observeRemoval(world, cluster, node, force),
      touches: ({ machine }) => [{ cluster }, ...(machine ? [{ machine: machine.name }] : [])],
      plan: (seen) => ({ ...planRemoval(seen, program, windowMs), laterSteps: steps(seen) }),
      steps: (seen) => offerToDeleteStaleMachines(seen, config.timeouts.machine),
    });
    const { recall } = await run.phase<RemovalFacts>({
      id: 'remove',
      observe: async () => facts,
      disturbs: ({ target }) => [target.name],
      steps,
    });

    const { target, membership, machines, drain } = facts;
    const off = [...leftOff(drain?.vms ?? []), ...(recall(vmsNotRunning) ?? [])];
    return {
      blocks: [
        `${target.name} is out of ${cluster}.`,
        ...listed('These VMs are off:', off, 10),
        ...[
          ...howToKeepItOut(facts, program),
          ...comebackWarnings(facts),
          ...containerWarnings(facts, program),
        ].map((warning) => `⚠️ ${warning}`),
        ...kubeconfigWarning(facts),
        ...describeOutcome(recall(localDataMemo) ?? facts.localData, target.name, facts.method),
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
