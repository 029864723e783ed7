import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { type Node, nodeTerms, type Pod } from '../objects.ts';
import { matchesTerms } from './scheduling.ts';

const volumeSchema = z.object({
  spec: z.object({
    claimRef: z.object({ namespace: z.string(), name: z.string() }).optional(),
    nodeAffinity: z.object({ required: nodeTerms.optional() }).optional(),
  }),
});

/** The pods that use a volume which none of the other nodes can reach. */
export async function podsTiedByVolume(
  api: KubeApi,
  pods: readonly Pod[],
  others: readonly Node[],
): Promise<Pod[]> {
  const claimsOf = ({ metadata, spec }: Pod): string[] =>
    spec.volumes.flatMap(({ persistentVolumeClaim: claim }) =>
      claim ? `${metadata.namespace}/${claim.claimName}` : [],
    );
  if (!pods.some((pod) => claimsOf(pod).length > 0)) return [];
  const local = (await api.list('/api/v1/persistentvolumes', volumeSchema)).flatMap(
    ({ spec: { claimRef, nodeAffinity } }) =>
      claimRef && nodeAffinity?.required && !others.some((node) => matchesTerms(node, nodeAffinity.required))
        ? `${claimRef.namespace}/${claimRef.name}`
        : [],
  );
  return pods.filter((pod) => claimsOf(pod).some((claim) => local.includes(claim)));
}
