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
  generation: z.number().optional(),
  creationTimestamp: z.string().optional(),
  deletionTimestamp: z.string().optional(),
  labels: strings,
  annotations: strings,
  finalizers: listOf(z.string()),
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
    lastTransitionTime: z.string().nullish(),
  }),
);

type Condition = z.output<typeof conditions>[number];
type WithConditions = { status: { conditions: Condition[] } };

export const nodeSchema = z.object({
  metadata,
  spec: z.object({
    unschedulable: z.boolean().default(false),
    taints: listOf(
      z.object({
        key: z.string(),
        value: z.string().optional(),
        effect: z.string(),
        timeAdded: z.string().optional(),
      }),
    ),
  }),
  status: z.object({
    conditions,
    addresses: listOf(z.object({ type: z.string(), address: z.string() })),
    allocatable: strings,
    nodeInfo: z.object({ bootID: z.string(), machineID: z.string(), kubeletVersion: z.string() }),
  }),
});
export type Node = z.output<typeof nodeSchema>;

const requirements = listOf(z.object({ key: z.string(), operator: z.string(), values: listOf(z.string()) }));
export type Requirement = z.output<typeof requirements>[number];

export const labelSelector = z.object({ matchLabels: strings, matchExpressions: requirements });
export type LabelSelector = z.output<typeof labelSelector>;

export const nodeTerms = z.object({
  nodeSelectorTerms: listOf(z.object({ matchExpressions: requirements, matchFields: requirements })),
});
export type NodeTerms = z.output<typeof nodeTerms>;

const resources = z.object({ requests: strings }).prefault({});

const container = z.object({
  name: z.string(),
  image: z.string().default(''),
  /** `Always` makes an init container a sidecar. */
  restartPolicy: z.string().optional(),
  resources,
  ports: listOf(
    z.object({
      hostPort: z.number().optional(),
      hostIP: z.string().optional(),
      protocol: z.string().default('TCP'),
    }),
  ),
});
export type Container = z.output<typeof container>;

const podAffinityTerm = z.object({
  labelSelector: labelSelector.optional(),
  topologyKey: z.string(),
  namespaces: listOf(z.string()),
  namespaceSelector: labelSelector.optional(),
});
export type PodAffinityTerm = z.output<typeof podAffinityTerm>;

const podAffinity = z.object({ requiredDuringSchedulingIgnoredDuringExecution: listOf(podAffinityTerm) });

export const podSpec = z.object({
  nodeName: z.string().optional(),
  nodeSelector: strings,
  schedulerName: z.string().default('default-scheduler'),
  priority: z.number().default(0),
  preemptionPolicy: z.string().optional(),
  restartPolicy: z.string().default('Always'),
  affinity: z
    .object({
      nodeAffinity: z
        .object({ requiredDuringSchedulingIgnoredDuringExecution: nodeTerms.optional() })
        .optional(),
      podAffinity: podAffinity.optional(),
      podAntiAffinity: podAffinity.optional(),
    })
    .optional(),
  topologySpreadConstraints: listOf(
    z.object({
      maxSkew: z.number(),
      topologyKey: z.string(),
      whenUnsatisfiable: z.string(),
      labelSelector: labelSelector.optional(),
      matchLabelKeys: listOf(z.string()),
      minDomains: z.number().default(1),
      nodeAffinityPolicy: z.string().default('Honor'),
      nodeTaintsPolicy: z.string().default('Ignore'),
    }),
  ),
  tolerations: listOf(
    z.object({
      key: z.string().optional(),
      operator: z.string().optional(),
      value: z.string().optional(),
      effect: z.string().optional(),
    }),
  ),
  containers: z.array(container),
  initContainers: listOf(container),
  resources,
  overhead: strings,
  resourceClaims: listOf(z.object({})),
  volumes: listOf(
    z.object({
      emptyDir: z.object({}).optional(),
      ephemeral: z.object({}).optional(),
      persistentVolumeClaim: z.object({ claimName: z.string() }).optional(),
    }),
  ),
});

const containerState = z
  .object({
    running: z.object({ startedAt: z.string() }).optional(),
    waiting: z.object({ reason: z.string().optional(), message: z.string().optional() }).optional(),
    terminated: z
      .object({
        reason: z.string().optional(),
        exitCode: z.number().optional(),
        finishedAt: z.string().nullish(),
      })
      .optional(),
  })
  .prefault({});

const containerStatuses = listOf(
  z.object({
    name: z.string().default(''),
    containerID: z.string().optional(),
    ready: z.boolean().default(false),
    restartCount: z.number().default(0),
    state: containerState,
    lastState: containerState,
    resources,
    allocatedResources: strings,
  }),
);

/** Only those that set the pod's node. The scheduler's binding leaves no such entry, so they show a pod that was made for one. */
const nodeSetters = listOf(
  z.object({
    fieldsV1: z
      .object({ 'f:spec': z.object({ 'f:nodeName': z.object({}).optional() }).optional() })
      .optional(),
  }),
).transform((entries) => entries.filter(({ fieldsV1 }) => fieldsV1?.['f:spec']?.['f:nodeName']));

export const podSchema = z.object({
  metadata: metadata.extend({ managedFields: nodeSetters }),
  spec: podSpec,
  status: z.object({
    phase: z.string().default('Pending'),
    conditions,
    containerStatuses,
    initContainerStatuses: containerStatuses,
  }),
});
export type Pod = z.output<typeof podSchema>;
export type ContainerStatus = Pod['status']['containerStatuses'][number];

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

export const createdAt = ({ metadata }: { metadata: Metadata }): number =>
  Date.parse(metadata.creationTimestamp ?? '');

/** A name for what a run creates. It may become a label's value, and those end at 63 characters. */
export const nameFor = (subject: string, runId: string): string =>
  `${subject.slice(0, 62 - runId.length).replace(/[.-]+$/, '')}-${runId}`;
