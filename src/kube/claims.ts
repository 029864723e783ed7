import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { metadata } from './objects.ts';

const claimSchema = z.object({ metadata, spec: z.object({ volumeName: z.string().optional() }) });
const volumeSchema = z.object({
  metadata: z.object({ name: z.string() }),
  spec: z.object({ csi: z.object({ driver: z.string() }).optional() }),
});

export interface Claim {
  name: string;
  uid: string;
  isBound: boolean;
  /** Absent for a volume that is not CSI's, and so has no snapshots. */
  driver?: string;
}

export const claimPath = (namespace: string, name = ''): string =>
  `/api/v1/namespaces/${namespace}/persistentvolumeclaims${name && `/${name}`}`;

export async function listClaims(api: KubeApi, namespace: string): Promise<Claim[]> {
  const [claims, volumes] = await Promise.all([
    api.list(claimPath(namespace), claimSchema),
    api.list('/api/v1/persistentvolumes', volumeSchema),
  ]);
  return claims.map(({ metadata: { name, uid }, spec }) => ({
    name,
    uid,
    isBound: spec.volumeName !== undefined,
    driver: volumes.find((volume) => volume.metadata.name === spec.volumeName)?.spec.csi?.driver,
  }));
}
