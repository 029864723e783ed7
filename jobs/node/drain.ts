import { z } from 'zod';
import { type Block, listed } from '../../src/common/blocks.ts';
import { uncordon } from '../problems/buttons.ts';
import { takeOutOfService } from '../steps/disruption/out-of-service.ts';
import { keepDrained, stillOnNode } from '../steps/drain/evict.ts';
import { type DrainFacts, observeDrain, requireDrainable } from '../steps/drain/facts.ts';
import { type Liveness, livenessOf } from '../steps/drain/liveness.ts';
import { type ClusterNode, findNode, targetOf } from '../steps/drain/node.ts';
import { describeDrain, describeStranded, drainConsequences } from '../steps/drain/plan.ts';
import { leftOff } from '../steps/drain/vm-fates.ts';
import { vmsMoved, vmsNotRunning } from '../steps/drain/vms.ts';
import { workloadsNotBack } from '../steps/workloads/wait.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ cluster: z.string(), node: z.string(), force: z.boolean() });

const CAVEATS: Record<Liveness, Block[]> = {
  ready: [],
  'not-ready': ['⚠️ It is not Ready.'],
  silent: [
    '⚠️ It is not Ready: its kubelet is silent. Its pods are evicted, but stay Terminating until it is back.',
  ],
};

export const nodeDrain: Runbook<z.output<typeof input>> = {
  name: 'node-drain',
  version: 2,
  kind: 'change',
  input,
  title: ({ node }) => `Drain ${node}`,

  async run(run, { cluster: name, node: typed, force }) {
    const cluster = run.world.cluster(name);
    const { facts, steps, recall } = await run.phase<{
      target: ClusterNode;
      liveness: Liveness;
      drain: DrainFacts;
    }>({
      id: 'drain',
      async observe(context) {
        const { node } = await findNode(cluster, typed);
        const liveness = await livenessOf(context, cluster, node);
        const options = { force, mayUseMaintenance: liveness === 'ready', isSilent: liveness === 'silent' };
        const drain = requireDrainable(await observeDrain(cluster, node.metadata.name, options));
        return { target: targetOf(name, node), liveness, drain };
      },
      touches: () => [{ cluster: name }],
      plan: ({ target, liveness, drain }) => ({
        blocks: [
          { heading: `Drain ${target.name}${drain.usesMaintenance ? ', through maintenance mode' : ''}?` },
          ...CAVEATS[liveness],
          ...describeDrain(drain),
        ],
        label: 'Confirm drain',
        isRepair: liveness !== 'ready',
        boundTo: [target.uid, liveness, drainConsequences(drain)],
      }),
      steps: ({ target, drain }) => [
        ...takeOutOfService([{ subject: target, node: target, drain }], { comesBack: false }),
        keepDrained({ target, facts: drain }),
      ],
    });
    const { target, drain } = facts;
    const off = [...leftOff(drain.vms), ...(recall(vmsNotRunning) ?? [])];
    const left = recall(stillOnNode) ?? [];
    return {
      blocks: [
        left.length > 0
          ? `${target.name} is cordoned, but not empty.`
          : `${target.name} is drained, and stays cordoned.`,
        ...listed(
          drain.isSilent
            ? 'Its kubelet is silent, so these stay until it is back:'
            : 'These came back in spite of the cordon:',
          left,
          5,
        ),
        ...listed('VMs that moved:', recall(vmsMoved) ?? [], 5),
        ...listed('These VMs are off:', off, 10),
        ...listed('These have nowhere else to run:', drain.stranded.map(describeStranded), 5),
        ...listed('⚠️ Not Ready again:', workloadsNotBack(steps)),
        uncordon(name, target.name),
      ],
      result: { node: target.name, stoppedVms: off },
    };
  },
};
