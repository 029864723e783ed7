import type { KubeApi } from '../../src/kube/api.ts';
import { create } from '../cluster/objects.ts';
import { until } from '../wait.ts';
import type { Kind } from './schemas.ts';

const pluralOf = ({ kind }: Kind): string => `${kind.toLowerCase()}${kind.endsWith('s') ? 'es' : 's'}`;

/** Returns once each kind is served. */
export async function defineResources(api: KubeApi, kinds: Kind[], signal: AbortSignal): Promise<void> {
  for (const one of kinds) {
    const { apiVersion, kind, schema, isClusterScoped, hasStatusSubresource, shortNames } = one;
    const [group, version] = apiVersion.split('/');
    await create(api, '/apis/apiextensions.k8s.io/v1/customresourcedefinitions', {
      metadata: {
        name: `${pluralOf(one)}.${group}`,
        annotations: { 'api-approved.kubernetes.io': 'unapproved, simulated' },
      },
      spec: {
        group,
        scope: isClusterScoped ? 'Cluster' : 'Namespaced',
        names: { kind, plural: pluralOf(one), shortNames },
        versions: [
          {
            name: version,
            served: true,
            storage: true,
            schema: { openAPIV3Schema: schema },
            subresources: hasStatusSubresource ? { status: {} } : undefined,
          },
        ],
      },
    });
  }
  for (const one of kinds)
    await until(pluralOf(one), () => api.send('GET', `/apis/${one.apiVersion}/${pluralOf(one)}`), { signal });
}
