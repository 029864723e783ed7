import { z } from 'zod';
import { Refusal, raise } from '../common/errors.ts';
import { hasStatus, type KubeApi } from './api.ts';
import { isFinished } from './drain/filters.ts';
import { conditions, metadata, type Pod, podSchema } from './objects.ts';

// Deployments, StatefulSets and DaemonSets. The first two are scaled through the subresource, which can change nothing else.

export const workloadRef = z.object({
  kind: z.enum(['Deployment', 'StatefulSet']),
  namespace: z.string(),
  name: z.string(),
  uid: z.string(),
});
export type WorkloadRef = z.output<typeof workloadRef>;

export type ScalableKind = WorkloadRef['kind'];
export type WorkloadKind = ScalableKind | 'DaemonSet';

const amount = z.number().default(0);
const strategy = z
  .object({ type: z.string().optional(), rollingUpdate: z.object({ partition: amount }).prefault({}) })
  .prefault({});

const workloadSchema = z.object({
  metadata,
  spec: z.object({
    replicas: z.number().default(1),
    paused: z.boolean().default(false),
    strategy,
    updateStrategy: strategy,
    persistentVolumeClaimRetentionPolicy: z.object({ whenScaled: z.string().optional() }).optional(),
  }),
  status: z
    .object({
      observedGeneration: amount,
      replicas: amount,
      readyReplicas: amount,
      availableReplicas: amount,
      updatedReplicas: amount,
      updateRevision: z.string().optional(),
      desiredNumberScheduled: amount,
      numberReady: amount,
      numberAvailable: amount,
      updatedNumberScheduled: amount,
      conditions,
    })
    .prefault({ conditions: [] }),
});
export type Workload<Kind extends WorkloadKind = ScalableKind> = z.output<typeof workloadSchema> & {
  kind: Kind;
};
export type AnyWorkload = Workload<WorkloadKind>;

export function replicasOf({ kind, spec, status }: AnyWorkload): { wanted: number; ready: number } {
  return kind === 'DaemonSet'
    ? { wanted: status.desiredNumberScheduled, ready: status.numberReady }
    : { wanted: spec.replicas, ready: status.readyReplicas };
}

const scaleSchema = z.object({
  metadata: z.object({ uid: z.string() }),
  spec: z.object({ replicas: z.number().default(0) }),
  status: z.object({ selector: z.string() }),
});

interface Named<Kind = WorkloadKind> {
  kind: Kind;
  namespace: string;
  name: string;
}

function pathOfKind({ kind, namespace }: Pick<Named, 'kind'> & { namespace?: string }): string {
  const scope = namespace === undefined ? '' : `/namespaces/${encodeURIComponent(namespace)}`;
  return `/apis/apps/v1${scope}/${kind.toLowerCase()}s`;
}

export const workloadPath = (workload: Named): string => `${pathOfKind(workload)}/${workload.name}`;

export function refOf({ kind, metadata: { namespace, name, uid } }: Workload): WorkloadRef {
  return { kind, namespace, name, uid };
}

export async function getWorkload<Kind extends WorkloadKind>(
  api: KubeApi,
  named: Named<Kind>,
): Promise<Workload<Kind> | undefined> {
  const found = await api.get(workloadPath(named), workloadSchema);
  return found && { ...found, kind: named.kind };
}

async function listKinds<Kind extends WorkloadKind>(
  api: KubeApi,
  kinds: Kind[],
  namespace?: string,
): Promise<Workload<Kind>[]> {
  const byKind = kinds.map(async (kind) =>
    (await api.list(pathOfKind({ kind, namespace }), workloadSchema)).map((found) => ({ ...found, kind })),
  );
  return (await Promise.all(byKind)).flat();
}

/** Those that can be scaled. */
export function listWorkloads(api: KubeApi, namespace?: string): Promise<Workload[]> {
  return listKinds(api, workloadRef.shape.kind.options, namespace);
}

export function listAllWorkloads(api: KubeApi, namespace?: string): Promise<AnyWorkload[]> {
  return listKinds<WorkloadKind>(api, ['Deployment', 'StatefulSet', 'DaemonSet'], namespace);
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
