import { z } from 'zod';
import type { KubeApi } from '../../src/kube/api.ts';
import { CRASH } from './kubelets.ts';
import { create } from './objects.ts';
import { isReady, listPods } from './resources.ts';

const template = (labels: Record<string, string>, containers: string[], rest: object = {}): object => ({
  selector: { matchLabels: labels },
  template: {
    metadata: { labels },
    spec: { containers: containers.map((name) => ({ name, image: `lab/${name}` })), ...rest },
  },
});

const everywhere = { tolerations: [{ operator: 'Exists' }] };

/** A CNI, a CSI node plugin, and an application behind a disruption budget. */
export async function installWorkloads(api: KubeApi, network: 'cilium' | 'canal'): Promise<void> {
  const objects: [string, string, object?][] = [
    ['/api/v1/namespaces', 'longhorn-system'],
    ['/api/v1/namespaces', 'shop'],
    [
      '/apis/apps/v1/namespaces/kube-system/daemonsets',
      network,
      template({ 'k8s-app': network }, [`${network}-agent`], everywhere),
    ],
    [
      '/apis/apps/v1/namespaces/longhorn-system/daemonsets',
      'longhorn-csi-plugin',
      template({ app: 'longhorn-csi-plugin' }, ['node-driver-registrar', 'longhorn-csi-plugin'], everywhere),
    ],
    [
      '/apis/apps/v1/namespaces/shop/deployments',
      'web',
      { replicas: 6, ...template({ app: 'web' }, ['web']) },
    ],
    [
      '/apis/policy/v1/namespaces/shop/poddisruptionbudgets',
      'web',
      { maxUnavailable: 2, selector: { matchLabels: { app: 'web' } } },
    ],
  ];
  for (const [path, name, spec] of objects) await create(api, path, { metadata: { name }, spec });
}

export async function areWorkloadsReady(api: KubeApi, nodes: number): Promise<boolean> {
  const pods = await listPods(api);
  const web = await api.get(
    '/apis/apps/v1/namespaces/shop/deployments/web',
    z.object({ status: z.object({ availableReplicas: z.number().optional() }) }),
  );
  return web?.status.availableReplicas === 6 && pods.length >= 6 + 2 * nodes && pods.every(isReady);
}

/** Crashes the running pods of shop/web, which a restart cures, or gives it a revision that crashes, which a rollback does. */
export async function crashShop(api: KubeApi, what: 'pods' | 'revision'): Promise<void> {
  const crashing = (line: string): object => ({ metadata: { annotations: { [CRASH]: line } } });
  if (what === 'revision') {
    const spec = { template: crashing('panic: DATABASE_URL is not set') };
    await api.merge('/apis/apps/v1/namespaces/shop/deployments/web', { spec });
    return;
  }
  for (const { metadata } of await listPods(api))
    if (metadata.namespace === 'shop' && metadata.labels.app === 'web')
      await api.merge(
        `/api/v1/namespaces/shop/pods/${metadata.name}`,
        crashing('panic: /cache/index is corrupt'),
      );
}
