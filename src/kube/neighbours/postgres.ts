import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { fullName, isTrue, metadata, type Pod, podSchema } from '../objects.ts';

// CloudNativePG's clusters.

const postgresCluster = z.object({
  metadata,
  spec: z.object({ instances: z.number() }),
  status: z
    .object({
      phase: z.string().optional(),
      readyInstances: z.number().default(0),
      currentPrimary: z.string().optional(),
      targetPrimary: z.string().optional(),
    })
    .prefault({}),
});
type PostgresCluster = z.output<typeof postgresCluster>;

const HEALTHY = 'Cluster in healthy state';

/** Its status has no date, and stands still while the operator is away, so the pods must bear it out. */
export function postgresProblem(
  { metadata, spec, status }: PostgresCluster,
  pods: Pod[],
): string | undefined {
  if (metadata.annotations['cnpg.io/hibernation'] === 'on') return undefined;
  if (status.phase !== HEALTHY) return status.phase ?? 'it has no status';
  if (status.currentPrimary !== status.targetPrimary)
    return `it is switching over to ${status.targetPrimary}`;
  const readyPods = pods.filter(
    (pod) =>
      pod.metadata.namespace === metadata.namespace &&
      pod.metadata.labels['cnpg.io/cluster'] === metadata.name &&
      !pod.metadata.deletionTimestamp &&
      isTrue(pod, 'Ready'),
  );
  const ready = Math.min(status.readyInstances, readyPods.length);
  return ready < spec.instances ? `${ready} of ${spec.instances} instances are Ready` : undefined;
}

export async function postgresFindings(api: KubeApi): Promise<{ key: string; text: string }[]> {
  const clusters = (await api.listIfServed('/apis/postgresql.cnpg.io/v1/clusters', postgresCluster)) ?? [];
  if (clusters.length === 0) return [];
  const pods = await api.list('/api/v1/pods', podSchema, {
    query: { labelSelector: 'cnpg.io/podRole=instance' },
  });
  return clusters.flatMap((cluster) => {
    const problem = postgresProblem(cluster, pods);
    return problem
      ? { key: `postgres/${fullName(cluster)}`, text: `Postgres ${fullName(cluster)}: ${problem}` }
      : [];
  });
}
