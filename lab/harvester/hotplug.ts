import type { KubeApi } from '../../src/kube/api.ts';
import { create, ownedBy } from '../cluster/objects.ts';
import { type Pod, podSchema } from '../cluster/resources.ts';
import { launchersOf, listInstances } from './kubevirt-api.ts';
import { keyOf, podPath } from './names.ts';
import type { Webhook } from './webhooks.ts';

/** KubeVirt's attachment pods, which hold a VM's hot-plugged disks on its launcher's node. They go with the launcher. */
export class SimulatedHotplug {
  /** VMs whose attachment pod was evicted from under their launcher. */
  readonly lostDisks = new Set<string>();

  constructor(
    private readonly api: KubeApi,
    /** From KubeVirt 1.6. */
    private readonly isProtected: () => boolean,
  ) {}

  readonly webhook: Webhook = {
    name: 'hotplug-eviction-interceptor.kubevirt.io',
    rule: { apiGroups: [''], resources: ['pods/eviction'], operations: ['CREATE'] },
    onlyIf: "request.name.startsWith('hp-volume-')",
    admit: async ({ name, namespace, dryRun }) => {
      const owner = (await this.api.get(podPath({ namespace, name }), podSchema))?.metadata
        .ownerReferences[0];
      const launcher = owner && (await this.api.get(podPath({ namespace, name: owner.name }), podSchema));
      if (!launcher) return undefined;
      const vm = `${namespace}/${launcher.metadata.annotations['kubevirt.io/domain']}`;
      if (this.isProtected()) return { code: 429, message: `${name} holds a disk of the running VMI ${vm}` };
      if (!dryRun) this.lostDisks.add(vm);
      return undefined;
    },
  };

  async reconcile(pods: Pod[]): Promise<void> {
    const present = new Set(pods.map(keyOf));
    for (const instance of await listInstances(this.api)) {
      const disks =
        instance.spec.volumes?.filter((volume) => volume.persistentVolumeClaim?.hotpluggable) ?? [];
      for (const { metadata, spec } of disks.length > 0 ? launchersOf(instance, pods) : []) {
        const name = `hp-volume-${metadata.uid.slice(0, 5)}`;
        if (!spec.nodeName || metadata.deletionTimestamp || present.has(`${metadata.namespace}/${name}`))
          continue;
        await create(this.api, `/api/v1/namespaces/${metadata.namespace}/pods`, {
          metadata: {
            name,
            labels: { 'kubevirt.io': 'hotplug-disk' },
            ownerReferences: ownedBy('v1', 'Pod', metadata),
          },
          spec: {
            nodeName: spec.nodeName,
            containers: [{ name: 'hotplug-disk', image: 'lab/virt-launcher' }],
            volumes: [{ name: 'hotplug-disks', emptyDir: {} }],
          },
        });
      }
    }
  }
}
