import { z } from 'zod';
import type { KubeApi } from '../kube/api.ts';
import { fullName, listOf, metadata } from '../kube/objects.ts';

const serviceSchema = z.object({
  metadata,
  spec: z.object({ clusterIP: z.string().optional(), ports: listOf(z.object({ port: z.number() })) }),
});

const PORT = 9093;

/** The Services that look like an Alertmanager's, as `namespace/name`. The operator's headless one comes last. */
export async function findAlertmanagers(api: KubeApi): Promise<string[]> {
  const isNamedSo = ({ name, labels }: z.output<typeof metadata>): boolean =>
    [name, labels.app, labels['app.kubernetes.io/name']].some((text) => text?.includes('alertmanager'));
  return (await api.list('/api/v1/services', serviceSchema))
    .filter((service) => isNamedSo(service.metadata) && service.spec.ports.some(({ port }) => port === PORT))
    .sort((a, b) => Number(a.spec.clusterIP === 'None') - Number(b.spec.clusterIP === 'None'))
    .map(fullName);
}
