import { X509Certificate } from 'node:crypto';
import parseDuration from 'parse-duration';
import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { metadata, strings } from '../objects.ts';
import { KUBEVIRT } from './vms.ts';

// The KubeVirt resource, which holds its version and its cluster-wide settings.

const kubeVirtSchema = z.object({
  metadata,
  spec: z
    .object({
      configuration: z.object({ cpuModel: z.string().optional() }).optional(),
      certificateRotateStrategy: z
        .object({
          selfSigned: z
            .object({ ca: z.object({ renewBefore: z.string().optional() }).optional() })
            .optional(),
        })
        .optional(),
    })
    .prefault({}),
  status: z.object({ observedKubeVirtVersion: z.string().optional() }).prefault({}),
});
export type KubeVirt = z.output<typeof kubeVirtSchema>;

export const getKubeVirt = async (api: KubeApi): Promise<KubeVirt | undefined> =>
  (await api.listIfServed(`${KUBEVIRT}/kubevirts`, kubeVirtSchema))?.[0];

export const setClusterCpuModel = (
  api: KubeApi,
  { metadata: own }: KubeVirt,
  cpuModel: string | null,
): Promise<void> =>
  api.merge(`${KUBEVIRT}/namespaces/${own.namespace}/kubevirts/${own.name}`, {
    metadata: { uid: own.uid },
    spec: { configuration: { cpuModel } },
  });

export interface CaLife {
  /** When KubeVirt is to replace it. */
  renewsAt: number;
  expiresAt: number;
}

/** Of the bundle's first certificate, which is the current one. By default it is renewed with a fifth of its life left. */
export async function readCaLife(
  api: KubeApi,
  { metadata: own, spec }: KubeVirt,
): Promise<CaLife | undefined> {
  const path = `/api/v1/namespaces/${own.namespace}/configmaps/kubevirt-ca`;
  const bundle = (await api.get(path, z.object({ data: strings })))?.data['ca-bundle'];
  if (!bundle) return undefined;
  const { validFrom, validTo } = new X509Certificate(bundle);
  const expiresAt = Date.parse(validTo);
  const renewBefore = parseDuration(spec.certificateRotateStrategy?.selfSigned?.ca?.renewBefore ?? '');
  return { expiresAt, renewsAt: expiresAt - (renewBefore ?? (expiresAt - Date.parse(validFrom)) / 5) };
}
