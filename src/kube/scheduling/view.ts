import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { listNamespaces } from '../namespaces.ts';
import { listNodes, listPods } from '../nodes.ts';
import { nodeTerms } from '../objects.ts';
import type { ClusterView } from './placement.ts';

const volumeSchema = z.object({
  spec: z.object({
    claimRef: z.object({ namespace: z.string(), name: z.string() }).optional(),
    nodeAffinity: z.object({ required: nodeTerms.optional() }).optional(),
  }),
});

/** All that the scheduler goes by. */
export async function readClusterView(api: KubeApi): Promise<ClusterView> {
  const [nodes, pods, namespaces, volumes] = await Promise.all([
    listNodes(api),
    listPods(api),
    listNamespaces(api),
    api.list('/api/v1/persistentvolumes', volumeSchema),
  ]);
  return {
    nodes,
    pods,
    namespaces: new Map(namespaces.map(({ name, labels }) => [name, labels])),
    volumes: new Map(
      volumes.flatMap(({ spec: { claimRef, nodeAffinity } }) =>
        claimRef && nodeAffinity?.required
          ? [[`${claimRef.namespace}/${claimRef.name}`, nodeAffinity.required]]
          : [],
      ),
    ),
  };
}
