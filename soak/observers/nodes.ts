import { z } from 'zod';
import type { Lab } from '../../lab/lab.ts';
import { pause, SECOND } from '../../src/common/time.ts';
import type { NodeState } from '../events.ts';
import { kubectl } from '../kubectl.ts';
import type { Timeline } from '../timeline.ts';

const nodeSchema = z.object({
  metadata: z.object({
    name: z.string(),
    uid: z.string(),
    deletionTimestamp: z.string().optional(),
    annotations: z.record(z.string(), z.string()).default({}),
  }),
  spec: z.object({ unschedulable: z.boolean().default(false) }),
  status: z.object({ conditions: z.array(z.object({ type: z.string(), status: z.string() })).default([]) }),
});
type Node = z.output<typeof nodeSchema>;

function stateOf({ metadata, spec, status }: Node): NodeState {
  return {
    name: metadata.name,
    isReady: status.conditions.some((condition) => condition.type === 'Ready' && condition.status === 'True'),
    isCordoned: spec.unschedulable,
    cordonedBy: spec.unschedulable ? metadata.annotations['slipway/cordoned-by'] : undefined,
  };
}

/** Lists the Nodes every two seconds. A cordon is judged by a fresh read, since a watch can lag behind a run's end. */
export async function observeNodes(lab: Lab, timeline: Timeline, signal: AbortSignal): Promise<void> {
  let last = { since: 0, nodes: [] as Node[] };
  for (; !signal.aborted; await pause(2 * SECOND, signal)) {
    const since = timeline.now;
    const json = await kubectl(lab, 'get', '--raw=/api/v1/nodes').catch(() => undefined);
    if (json === undefined) continue;
    const { items } = z.object({ items: z.array(nodeSchema) }).parse(JSON.parse(json));
    const nodes = items.filter(({ metadata }) => !metadata.deletionTimestamp);
    for (const { metadata } of last.nodes)
      if (!nodes.some((node) => node.metadata.uid === metadata.uid))
        timeline.record({
          type: 'irreversible',
          since: last.since,
          step: 'delete the Node',
          node: metadata.name,
        });
    last = { since, nodes };
    timeline.record({ type: 'nodes', since, nodes: nodes.map(stateOf) });
  }
}
