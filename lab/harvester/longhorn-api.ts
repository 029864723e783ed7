import type { KubeApi } from '../../src/kube/api.ts';
import { type Resource, resourceSchema } from '../cluster/resources.ts';

// Longhorn's kinds, as in its `apis/longhorn/v1beta2`.

export const LONGHORN = '/apis/longhorn.io/v1beta2/namespaces/longhorn-system';

export type LonghornNode = Resource<
  { allowScheduling: boolean; evictionRequested: boolean },
  { conditions?: { type: string; status: string; reason?: string }[] }
>;
export type Volume = Resource<
  { numberOfReplicas: number },
  {
    state?: string;
    robustness?: string;
    currentNodeID?: string;
    kubernetesStatus?: { namespace: string; pvcName: string };
  }
>;
export type Attachment = Resource<
  { attachmentTickets?: Record<string, { type: string; nodeID: string; generation?: number }> },
  { attachmentTicketStatuses?: Record<string, object> }
>;
export type Replica = Resource<
  { volumeName: string; nodeID: string; healthyAt: string; failedAt: string },
  object
>;

export const longhornNodeSchema = resourceSchema<LonghornNode['spec'], LonghornNode['status']>();
export const attachmentSchema = resourceSchema<Attachment['spec'], Attachment['status']>();
const volumeSchema = resourceSchema<Volume['spec'], Volume['status']>();
const replicaSchema = resourceSchema<Replica['spec'], Replica['status']>();

export const listLonghornNodes = (api: KubeApi): Promise<LonghornNode[]> =>
  api.list(`${LONGHORN}/nodes`, longhornNodeSchema);
export const listVolumes = (api: KubeApi): Promise<Volume[]> => api.list(`${LONGHORN}/volumes`, volumeSchema);
export const listReplicas = (api: KubeApi): Promise<Replica[]> =>
  api.list(`${LONGHORN}/replicas`, replicaSchema);
