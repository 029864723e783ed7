import { z } from 'zod';

// The parts of Kubernetes objects that Slipway reads. Everything else is dropped as it arrives.

export const strings = z.record(z.string(), z.string()).default({});

/** The API leaves an empty list out, or sends null for it. */
export function listOf<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);
}

export const metadata = z.object({
  name: z.string(),
  namespace: z.string().default(''),
  uid: z.string(),
  resourceVersion: z.string().optional(),
  creationTimestamp: z.string().optional(),
  deletionTimestamp: z.string().optional(),
  labels: strings,
  annotations: strings,
  ownerReferences: listOf(
    z.object({
      apiVersion: z.string(),
      kind: z.string(),
      name: z.string(),
      controller: z.boolean().optional(),
    }),
  ),
});
export type Metadata = z.output<typeof metadata>;

export const conditions = listOf(
  z.object({
    type: z.string(),
    status: z.string(),
    reason: z.string().optional(),
    message: z.string().optional(),
    lastHeartbeatTime: z.string().nullish(),
  }),
);

type Condition = z.output<typeof conditions>[number];
type WithConditions = { status: { conditions: Condition[] } };

export const nodeSchema = z.object({
  metadata,
  spec: z.object({
    unschedulable: z.boolean().default(false),
    taints: listOf(z.object({ key: z.string(), value: z.string().optional(), effect: z.string() })),
  }),
  status: z.object({
    conditions,
    addresses: listOf(z.object({ type: z.string(), address: z.string() })),
    allocatable: strings,
    nodeInfo: z.object({ bootID: z.string(), machineID: z.string(), kubeletVersion: z.string() }),
  }),
});
export type Node = z.output<typeof nodeSchema>;

const container = z.object({ name: z.string(), image: z.string().default('') });

export const podSpec = z.object({
  nodeName: z.string().optional(),
  containers: z.array(container),
  volumes: listOf(z.object({ name: z.string(), emptyDir: z.object({}).optional() })),
});

export const podSchema = z.object({
  metadata,
  spec: podSpec,
  status: z.object({
    phase: z.string().default('Pending'),
    conditions,
    containerStatuses: listOf(
      z.object({
        name: z.string(),
        containerID: z.string().optional(),
        state: z.object({ running: z.object({ startedAt: z.string() }).optional() }).prefault({}),
      }),
    ),
  }),
});
export type Pod = z.output<typeof podSchema>;

export const daemonSetSchema = z.object({
  metadata,
  spec: z.object({ template: z.object({ metadata: z.object({ labels: strings }), spec: podSpec }) }),
});
export type DaemonSet = z.output<typeof daemonSetSchema>;

export function conditionOf(object: WithConditions, type: string): Condition | undefined {
  return object.status.conditions.find((condition) => condition.type === type);
}

export function isTrue(object: WithConditions, type: string): boolean {
  return conditionOf(object, type)?.status === 'True';
}

export function fullName({ metadata: { namespace, name } }: { metadata: Metadata }): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function controllerOf({
  metadata,
}: {
  metadata: Metadata;
}): Metadata['ownerReferences'][number] | undefined {
  return metadata.ownerReferences.find(({ controller }) => controller);
}
