import type {
  V1NodeSpec,
  V1NodeStatus,
  V1OwnerReference,
  V1PodSpec,
  V1PodStatus,
} from '@kubernetes/client-node';
import { z } from 'zod';
import type { KubeApi } from '../../src/kube/api.ts';

// Kubernetes objects as the simulated controllers see them: whole, and typed by Kubernetes' own definitions.
// Those call a time a Date, and here it is still a string.

const stringMap = z.record(z.string(), z.string()).default({});

export const objectMeta = z.object({
  name: z.string(),
  namespace: z.string().default(''),
  uid: z.string(),
  resourceVersion: z.string().optional(),
  creationTimestamp: z.string().optional(),
  deletionTimestamp: z.string().optional(),
  labels: stringMap,
  annotations: stringMap,
  finalizers: z.array(z.string()).default([]),
  ownerReferences: z.custom<Omit<V1OwnerReference, 'uid'>[]>().default([]),
});
export type Metadata = z.output<typeof objectMeta>;

export interface Resource<Spec, Status> {
  metadata: Metadata;
  spec: Spec;
  status: Status;
}

/** The API server has validated `spec` and `status` already. One that is absent reads as empty. */
export function resourceSchema<Spec, Status>(): z.ZodType<Resource<Spec, Status>> {
  const orEmpty = <T>(): z.ZodType<T> =>
    z
      .unknown()
      .optional()
      .transform((part) => (part ?? {}) as T);
  return z.object({ metadata: objectMeta, spec: orEmpty<Spec>(), status: orEmpty<Status>() });
}

export type Node = Resource<V1NodeSpec, V1NodeStatus>;
export type Pod = Resource<V1PodSpec, V1PodStatus>;
export const nodeSchema: z.ZodType<Node> = resourceSchema();
export const podSchema: z.ZodType<Pod> = resourceSchema();

export const nodePath = (name: string): string => `/api/v1/nodes/${name}`;
export const getNode = (api: KubeApi, name: string): Promise<Node | undefined> =>
  api.get(nodePath(name), nodeSchema);
export const listNodes = (api: KubeApi): Promise<Node[]> => api.list('/api/v1/nodes', nodeSchema);
export const listPods = (api: KubeApi): Promise<Pod[]> => api.list('/api/v1/pods', podSchema);

type WithConditions = { status: { conditions?: { type: string; status: string }[] } };

export const conditionStatus = ({ status }: WithConditions, type: string): string | undefined =>
  status.conditions?.find((condition) => condition.type === type)?.status;

export const isReady = (object: WithConditions): boolean => conditionStatus(object, 'Ready') === 'True';

export const hasRole = ({ metadata }: Node, role: 'etcd' | 'control-plane'): boolean =>
  `node-role.kubernetes.io/${role}` in metadata.labels;
