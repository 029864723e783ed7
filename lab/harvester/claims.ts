import { randomUUID } from 'node:crypto';
import type { V1PersistentVolumeClaimSpec } from '@kubernetes/client-node';
import type { KubeApi } from '../../src/kube/api.ts';
import { CSI_DRIVER } from '../cluster/kubelets.ts';
import { create } from '../cluster/objects.ts';
import { type Resource, resourceSchema } from '../cluster/resources.ts';
import { until } from '../wait.ts';

// Claims that are bound to a CSI volume. What is "on" a volume is its annotation `lab/data`.

const VOLUMES = '/api/v1/persistentvolumes';
export const CLAIM_BYTES = 5 * 2 ** 30;

export type Claim = Resource<V1PersistentVolumeClaimSpec, { phase?: string }>;
export const claimSchema = resourceSchema<Claim['spec'], Claim['status']>();
export const claimsIn = (namespace: string): string =>
  `/api/v1/namespaces/${namespace}/persistentvolumeclaims`;

export async function provisionClaim(
  api: KubeApi,
  { namespace, ...metadata }: { namespace: string; name: string; labels?: object; annotations?: object },
  data: string,
): Promise<void> {
  const [volumeName, size] = [`pvc-${randomUUID()}`, { storage: String(CLAIM_BYTES) }];
  const shared = { accessModes: ['ReadWriteMany'], volumeMode: 'Block', storageClassName: '' };
  await create(api, VOLUMES, {
    metadata: { name: volumeName, annotations: { 'lab/data': data } },
    spec: {
      ...shared,
      capacity: size,
      csi: { driver: CSI_DRIVER, volumeHandle: volumeName },
      claimRef: { namespace, name: metadata.name },
    },
  });
  await create(api, claimsIn(namespace), {
    metadata,
    spec: { ...shared, volumeName, resources: { requests: size } },
  });
  await until(
    `the claim ${metadata.name}`,
    async () =>
      (await api.get(`${claimsIn(namespace)}/${metadata.name}`, claimSchema))?.status.phase === 'Bound',
  );
}

export async function dataOf(api: KubeApi, { spec }: Claim): Promise<string> {
  return (
    (await api.get(`${VOLUMES}/${spec.volumeName}`, resourceSchema()))?.metadata.annotations['lab/data'] ?? ''
  );
}
