import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { fullName, metadata } from '../objects.ts';

const cephCluster = z.object({
  metadata,
  status: z
    .object({
      ceph: z
        .object({
          health: z.string().default(''),
          lastChecked: z.string().default(''),
          details: z.record(z.string(), z.object({ message: z.string().default('') })).default({}),
        })
        .prefault({}),
    })
    .prefault({}),
});
export type CephCluster = z.output<typeof cephCluster>;

/** They only say that `noout` is set, as it is for maintenance. Waiting for that to end could take for ever. */
const FLAGS = ['OSDMAP_FLAGS', 'OSD_FLAGS'];

export const listCephClusters = async (api: KubeApi): Promise<CephCluster[]> =>
  (await api.listIfServed('/apis/ceph.rook.io/v1/cephclusters', cephCluster)) ?? [];

export function cephFindings(cluster: CephCluster): { key: string; text: string }[] {
  const { health, details } = cluster.status.ceph;
  const finding = (check: string, text: string): { key: string; text: string } => ({
    key: `ceph/${fullName(cluster)}/${check}`,
    text: `Ceph ${fullName(cluster)}: ${text}`,
  });
  if (health === 'HEALTH_OK') return [];
  if (Object.keys(details).length === 0) return [finding(health, health || 'it has no status')];
  return Object.entries(details).flatMap(([check, { message }]) =>
    FLAGS.includes(check) ? [] : finding(check, message || check),
  );
}
