import { z } from 'zod';
import type { KubeApi } from './api.ts';

const leaseSchema = z.object({ spec: z.object({ renewTime: z.string().optional() }) });

/** When the Node's kubelet last reported, by its own clock. A live one does so about every 10 s. */
export async function readLeaseRenewal(api: KubeApi, node: string): Promise<string | undefined> {
  const path = `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${encodeURIComponent(node)}`;
  return (await api.get(path, leaseSchema))?.spec.renewTime;
}
