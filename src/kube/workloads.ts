import { z } from 'zod';
import { Refusal, raise } from '../common/errors.ts';
import { hasStatus, type KubeApi } from './api.ts';
import { isFinished } from './drain/filters.ts';
import { metadata, type Pod, podSchema } from './objects.ts';

// Deployments and StatefulSets. They are scaled through the subresource, which can change nothing else.

export const workloadRef = z.object({
  kind: z.enum(['Deployment', 'StatefulSet']),
  namespace: z.string(),
  name: z.string(),
  uid: z.string(),
});
export type WorkloadRef = z.output<typeof workloadRef>;

const workloadSchema = z.object({
  metadata,
  spec: z.object({
    replicas: z.number().default(1),
    persistentVolumeClaimRetentionPolicy: z.object({ whenScaled: z.string().optional() }).optional(),
  }),
});
export type Workload = z.output<typeof workloadSchema> & Pick<WorkloadRef, 'kind'>;

const scaleSchema = z.object({
  metadata: z.object({ uid: z.string() }),
  spec: z.object({ replicas: z.number().default(0) }),
  status: z.object({ selector: z.string() }),
});

type Named = Omit<WorkloadRef, 'uid'>;

function pathOfKind({ kind, namespace }: Pick<Named, 'kind'> & { namespace?: string }): string {
  const scope = namespace === undefined ? '' : `/namespaces/${encodeURIComponent(namespace)}`;
  return `/apis/apps/v1${scope}/${kind.toLowerCase()}s`;
}

export const workloadPath = (workload: Named): string => `${pathOfKind(workload)}/${workload.name}`;

export function refOf({ kind, metadata: { namespace, name, uid } }: Workload): WorkloadRef {
  return { kind, namespace, name, uid };
}

export async function getWorkload(api: KubeApi, named: Named): Promise<Workload | undefined> {
  const found = await api.get(workloadPath(named), workloadSchema);
  return found && { ...found, kind: named.kind };
}

export async function listWorkloads(api: KubeApi, namespace?: string): Promise<Workload[]> {
  const byKind = workloadRef.shape.kind.options.map(async (kind) =>
    (await api.list(pathOfKind({ kind, namespace }), workloadSchema)).map((found) => ({ ...found, kind })),
  );
  return (await Promise.all(byKind)).flat();
}

export async function listNamespaces(api: KubeApi): Promise<string[]> {
  return (await api.list('/api/v1/namespaces', z.object({ metadata }))).map((found) => found.metadata.name);
}

/** Nothing once that very workload is gone. */
export async function readScale(
  api: KubeApi,
  workload: WorkloadRef,
): Promise<{ replicas: number; selector: string } | undefined> {
  const found = await api.get(`${workloadPath(workload)}/scale`, scaleSchema);
  return found?.metadata.uid === workload.uid
    ? { replicas: found.spec.replicas, selector: found.status.selector }
    : undefined;
}

/** The UID makes it fail on a namesake. */
export async function scale(api: KubeApi, workload: WorkloadRef, replicas: number): Promise<void> {
  await api
    .merge(`${workloadPath(workload)}/scale`, { metadata: { uid: workload.uid }, spec: { replicas } })
    .catch((error) =>
      raise(
        hasStatus(error, 404, 409)
          ? new Refusal(`The ${workload.kind} ${workload.name} has been deleted or replaced.`)
          : error,
      ),
    );
}

/** Terminating ones too, which a workload's own status leaves out. */
export async function livePodsOf(api: KubeApi, workload: WorkloadRef): Promise<Pod[]> {
  const labelSelector = (await readScale(api, workload))?.selector;
  if (!labelSelector) return [];
  const pods = await api.list(`/api/v1/namespaces/${workload.namespace}/pods`, podSchema, {
    query: { labelSelector },
  });
  // Selectors may overlap, and a pod's name starts with its own workload's.
  return pods.filter((pod) => pod.metadata.name.startsWith(workload.name.slice(0, 46)) && !isFinished(pod));
}
