import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { conditions, isTrue, listOf, metadata, type Pod, strings } from '../objects.ts';

export const LONGHORN = '/apis/longhorn.io/v1beta2/namespaces/longhorn-system';

export const longhornNodeSchema = z.object({
  metadata,
  spec: z.object({
    allowScheduling: z.boolean().default(false),
    evictionRequested: z.boolean().default(false),
  }),
  status: z.object({ conditions }).prefault({ conditions: [] }),
});
export type LonghornNode = z.output<typeof longhornNodeSchema>;

export const volumeSchema = z.object({
  metadata,
  status: z
    .object({
      state: z.string().default(''),
      robustness: z.string().default('unknown'),
      currentNodeID: z.string().default(''),
      kubernetesStatus: z
        .object({
          namespace: z.string().default(''),
          pvcName: z.string().default(''),
          workloadsStatus: listOf(
            z.object({
              podName: z.string().default(''),
              workloadName: z.string().default(''),
              workloadType: z.string().default(''),
            }),
          ),
          /** Set once the pods above are history. */
          lastPodRefAt: z.string().default(''),
        })
        .prefault({ workloadsStatus: [] }),
    })
    .prefault({}),
});
export type Volume = z.output<typeof volumeSchema>;

export const replicaSchema = z.object({
  metadata,
  spec: z.object({
    nodeID: z.string().default(''),
    volumeName: z.string(),
    healthyAt: z.string().default(''),
    failedAt: z.string().default(''),
  }),
});
export type Replica = z.output<typeof replicaSchema>;

export const attachmentSchema = z.object({
  spec: z.object({
    volume: z.string(),
    attachmentTickets: z
      .record(
        z.string(),
        z.object({
          type: z.string(),
          nodeID: z.string(),
          generation: z.number().default(0),
          parameters: strings,
        }),
      )
      .nullish(),
  }),
  status: z
    .object({
      attachmentTicketStatuses: z
        .record(
          z.string(),
          z.object({ satisfied: z.boolean(), generation: z.number().default(0), conditions }),
        )
        .nullish(),
    })
    .prefault({}),
});
export type VolumeAttachment = z.output<typeof attachmentSchema>;

export const listVolumeAttachments = async (api: KubeApi): Promise<VolumeAttachment[]> =>
  (await api.listIfServed(`${LONGHORN}/volumeattachments`, attachmentSchema)) ?? [];

export interface Longhorn {
  nodes: LonghornNode[];
  volumes: Volume[];
  replicas: Replica[];
}

/** Nothing if the cluster has no Longhorn. */
export async function readLonghorn(api: KubeApi): Promise<Longhorn | undefined> {
  const nodes = await api.listIfServed(`${LONGHORN}/nodes`, longhornNodeSchema);
  if (!nodes) return undefined;
  const [volumes, replicas] = await Promise.all([
    api.list(`${LONGHORN}/volumes`, volumeSchema),
    api.list(`${LONGHORN}/replicas`, replicaSchema),
  ]);
  return { nodes, volumes, replicas };
}

export function getLonghornNode(api: KubeApi, name: string): Promise<LonghornNode | undefined> {
  return api.get(`${LONGHORN}/nodes/${name}`, longhornNodeSchema);
}

export function setLonghornScheduling(api: KubeApi, name: string, spec: LonghornNode['spec']): Promise<void> {
  return api.merge(`${LONGHORN}/nodes/${name}`, { spec });
}

export function isGood({ metadata, spec }: Replica): boolean {
  return spec.healthyAt !== '' && spec.failedAt === '' && !metadata.deletionTimestamp;
}

/** People know a volume by its claim. */
export function volumeLabel({ metadata, status: { kubernetesStatus: claim } }: Volume): string {
  return claim.pvcName ? `${claim.namespace}/${claim.pvcName}` : metadata.name;
}

/** What becomes of a volume's replica on a node that leaves. */
export interface ReplicaFate {
  volume: string;
  label: string;
  /** Good replicas on other nodes that are up. */
  copiesElsewhere: number;
  /** Another node takes replicas, and has no good one of this volume yet. */
  canMove: boolean;
}

/** Counts replicas, not a volume's robustness, which says nothing while it is detached. */
export function fatesOfReplicas({ nodes, volumes, replicas }: Longhorn, node: string): ReplicaFate[] {
  const others = nodes.filter((other) => other.metadata.name !== node && isTrue(other, 'Ready'));
  const takers = others.filter((other) => other.spec.allowScheduling && isTrue(other, 'Schedulable'));
  return volumes.flatMap((volume) => {
    const own = replicas.filter(({ spec }) => spec.volumeName === volume.metadata.name);
    const here = own.filter(({ spec }) => spec.nodeID === node);
    if (here.length === 0) return [];
    const hasGood = ({ metadata }: LonghornNode): boolean =>
      own.some((replica) => replica.spec.nodeID === metadata.name && isGood(replica));
    const copiesElsewhere = others.filter(hasGood).length;
    const canMove = (copiesElsewhere > 0 || here.some(isGood)) && takers.some((taker) => !hasGood(taker));
    return { volume: volume.metadata.name, label: volumeLabel(volume), copiesElsewhere, canMove };
  });
}

export function isInstanceManager({ metadata }: Pod): boolean {
  return metadata.labels['longhorn.io/component'] === 'instance-manager';
}

export interface Attachment {
  volume: string;
  label: string;
  namespace: string;
  /** What uses it. With nothing here, only the tickets tell. */
  users: { kind: string; name: string }[];
  tickets: string[];
}

/** Returns a way to name a volume's attachment tickets, on one node or on any. */
async function readTickets(api: KubeApi): Promise<(volume: string, node?: string) => string[]> {
  const attachments = await listVolumeAttachments(api);
  return (volume, node) =>
    Object.entries(attachments.find(({ spec }) => spec.volume === volume)?.spec.attachmentTickets ?? {})
      .filter(([, { nodeID }]) => node === undefined || nodeID === node)
      .map(([id, { type }]) => `${id} (${type})`);
}

/** The volumes that are not detached, and what holds each. */
export async function readAttachments(api: KubeApi): Promise<Attachment[]> {
  const volumes = (await api.listIfServed(`${LONGHORN}/volumes`, volumeSchema)) ?? [];
  const ticketsOf = await readTickets(api);
  return volumes
    .filter(({ status }) => status.state !== 'detached')
    .map((volume) => {
      const { namespace, workloadsStatus, lastPodRefAt } = volume.status.kubernetesStatus;
      return {
        volume: volume.metadata.name,
        label: volumeLabel(volume),
        namespace,
        users: (lastPodRefAt ? [] : workloadsStatus).map(({ workloadType, workloadName, podName }) =>
          workloadName ? { kind: workloadType, name: workloadName } : { kind: 'Pod', name: podName },
        ),
        tickets: ticketsOf(volume.metadata.name),
      };
    });
}

/** Why Longhorn keeps the budget on a node's instance manager. */
export async function whatHoldsInstanceManager(api: KubeApi, node: string): Promise<string | undefined> {
  const longhorn = await readLonghorn(api);
  if (!longhorn) return undefined;
  const ticketsOf = await readTickets(api);
  const attached = longhorn.volumes
    .filter(({ status }) => status.currentNodeID === node)
    .map((volume) => {
      const tickets = ticketsOf(volume.metadata.name, node);
      return `the volume ${volumeLabel(volume)} is attached here${tickets.length > 0 ? `, by the ticket ${tickets.join(', ')}` : ''}. Stop what uses it, or detach it in Longhorn`;
    });
  const last = fatesOfReplicas(longhorn, node)
    .filter(({ copiesElsewhere }) => copiesElsewhere === 0)
    .map(({ label }) => `it holds the last replica of ${label}. Give that volume a replica on another node`);
  return [...attached, ...last].slice(0, 3).join('; ') || undefined;
}
