import type { KubeApi } from '../../src/kube/api.ts';
import { create } from '../cluster/objects.ts';
import { until } from '../wait.ts';

const KINDS: Record<string, string[]> = {
  'longhorn.io/v1beta2': ['Node', 'Volume', 'Replica', 'VolumeAttachment', 'InstanceManager'],
  'kubevirt.io/v1': ['VirtualMachine', 'VirtualMachineInstance', 'VirtualMachineInstanceMigration'],
  'cluster.x-k8s.io/v1beta1': ['Machine'],
  'harvesterhci.io/v1beta1': ['Addon'],
};

const SHORT_NAMES: Record<string, string[]> = {
  VirtualMachine: ['vm', 'vms'],
  VirtualMachineInstance: ['vmi', 'vmis'],
  VirtualMachineInstanceMigration: ['vmim', 'vmims'],
};

/** The custom resources of Longhorn, KubeVirt, Cluster API and Harvester, with their real names and no schemas. */
export async function defineResources(api: KubeApi, signal: AbortSignal): Promise<void> {
  const all = Object.entries(KINDS).flatMap(([apiVersion, kinds]) =>
    kinds.map((kind) => ({ apiVersion, kind, plural: `${kind.toLowerCase()}s` })),
  );
  for (const { apiVersion, kind, plural } of all) {
    const [group, version] = apiVersion.split('/');
    const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    await create(api, '/apis/apiextensions.k8s.io/v1/customresourcedefinitions', {
      metadata: {
        name: `${plural}.${group}`,
        annotations: { 'api-approved.kubernetes.io': 'unapproved, simulated' },
      },
      spec: {
        group,
        scope: 'Namespaced',
        names: { kind, plural, shortNames: SHORT_NAMES[kind] },
        versions: [{ name: version, served: true, storage: true, schema }],
      },
    });
  }
  for (const { apiVersion, plural } of all)
    await until(plural, () => api.send('GET', `/apis/${apiVersion}/${plural}`), { signal });
  await create(api, '/api/v1/namespaces', { metadata: { name: 'fleet-local' } });
}
