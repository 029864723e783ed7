import { z } from 'zod';
import { listed } from '../../src/common/blocks.ts';
import { isTrue } from '../../src/kube/objects.ts';
import { takeOutOfService } from '../steps/disruption/out-of-service.ts';
import {
  type DrainFacts,
  describeDrain,
  drainConsequences,
  observeDrain,
  requireDrainable,
  vmLabel,
} from '../steps/drain/facts.ts';
import { type ClusterNode, findNode, targetOf } from '../steps/drain/node.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ cluster: z.string(), node: z.string(), force: z.boolean() });

export const nodeDrain: Runbook<z.output<typeof input>> = {
  name: 'node-drain',
  version: 2,
  kind: 'change',
  input,
  title: ({ node }) => `Drain ${node}`,

  async run(run, { cluster: name, node: typed, force }) {
    const cluster = run.world.cluster(name);
    const { facts } = await run.phase<{ target: ClusterNode; isReady: boolean; drain: DrainFacts }>({
      id: 'drain',
      async observe() {
        const { node } = await findNode(cluster.kube, typed);
        const isReady = isTrue(node, 'Ready');
        const drain = requireDrainable(
          await observeDrain(cluster, node.metadata.name, { force, mayUseMaintenance: isReady }),
        );
        return { target: targetOf(name, node), isReady, drain };
      },
      touches: () => [{ cluster: name }],
      plan: ({ target, isReady, drain }) => ({
        blocks: [
          { heading: `Drain ${target.name}${drain.usesMaintenance ? ', through maintenance mode' : ''}?` },
          ...(isReady
            ? []
            : ['⚠️ It is not Ready. If its kubelet is silent, its pods are evicted but not waited for.']),
          ...describeDrain(drain),
        ],
        label: 'Confirm drain',
        boundTo: [target.uid, isReady, drainConsequences(drain)],
      }),
      steps: ({ target, drain }) => takeOutOfService([{ subject: target, node: target, drain }]),
    });
    const { target, drain } = facts;
    const off = drain.vms
      .filter(({ fate, restarts }) => fate === 'shuts-down' && restarts !== 'after-drain')
      .map(vmLabel);
    return {
      blocks: [
        `${target.name} is drained, and stays cordoned.`,
        ...listed('These VMs are off:', off, 10),
        'To put it back in service:',
        { code: `/node uncordon node:${target.name} cluster:${name}` },
      ],
      result: { node: target.name, stoppedVms: off },
    };
  },
};
