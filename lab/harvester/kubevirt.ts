import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { KubeApi } from '../../src/kube/api.ts';
import {
  getInstance,
  type Instance,
  instanceSchema,
  KUBEVIRT,
  listMigrations,
  type Migration,
  STRATEGY_LABEL,
  vmOf,
  vmSchema,
} from '../../src/kube/kubevirt/vms.ts';
import {
  fullName,
  isTrue,
  type Metadata,
  type Node,
  type Pod,
  podSchema,
  strings,
} from '../../src/kube/objects.ts';
import { create, ownedBy } from '../cluster/objects.ts';
import type { Webhook } from './webhooks.ts';

const API_VERSION = 'kubevirt.io/v1';
const pathOf = (kind: string, { namespace, name }: Pick<Metadata, 'namespace' | 'name'>): string =>
  `${KUBEVIRT}/namespaces/${namespace}/${kind}/${name}`;

const template = z.object({ evictionStrategy: z.string(), nodeSelector: strings });
const labVm = vmSchema.extend({
  spec: z.object({ runStrategy: z.string(), template: z.object({ spec: template }) }),
});
type LabVm = z.output<typeof labVm>;

export interface NewVm {
  name: string;
  /** Where it prefers to start. */
  on: string;
  nodeSelector?: Record<string, string>;
  /** Why it can't be live-migrated, in KubeVirt's words. */
  pinnedBy?: string;
  maintenanceStrategy?: string;
}

/** KubeVirt's VM, instance and migration controllers, with launcher pods that the real scheduler places. */
export class SimulatedKubeVirt {
  /** VMs that went down because their launcher was evicted. `RerunOnFailure` does not bring them back. */
  readonly shutDownByEviction = new Set<string>();
  readonly #evacuating = new Set<string>();

  constructor(private readonly api: KubeApi) {}

  /** A 429 is how a migration begins. A VM that can't migrate is let go under `LiveMigrateIfPossible`. */
  readonly webhook: Webhook = {
    name: 'virt-launcher-eviction-interceptor.kubevirt.io',
    rule: { apiGroups: [''], resources: ['pods/eviction'], operations: ['CREATE'] },
    onlyIf: "request.name.startsWith('virt-launcher-')",
    admit: async ({ name, namespace, dryRun }) => {
      const pod = await this.api.get(`/api/v1/namespaces/${namespace}/pods/${name}`, podSchema);
      const vm = pod && vmOf(pod);
      const instance = vm && (await getInstance(this.api, vm));
      if (!instance || instance.status.nodeName !== pod?.spec.nodeName) return undefined;
      const strategy = instance.spec.evictionStrategy ?? 'None';
      if (strategy.startsWith('LiveMigrate') && isTrue(instance, 'LiveMigratable')) {
        if (!dryRun) this.#evacuating.add(`${instance.metadata.uid}@${instance.status.nodeName}`);
        return { code: 429, message: `Eviction triggered evacuation of VMI "${fullName(instance)}"` };
      }
      return strategy === 'LiveMigrate'
        ? {
            code: 429,
            message: `VMI ${instance.metadata.name} is configured with an eviction strategy but is not live-migratable`,
          }
        : undefined;
    },
  };

  addVm({ name, on, nodeSelector = {}, pinnedBy = '', maintenanceStrategy }: NewVm): Promise<void> {
    return create(this.api, `${KUBEVIRT}/namespaces/default/virtualmachines`, {
      apiVersion: API_VERSION,
      kind: 'VirtualMachine',
      metadata: {
        name,
        labels: { [STRATEGY_LABEL]: maintenanceStrategy },
        annotations: { 'lab/prefers': on, 'lab/pinned-by': pinnedBy },
      },
      spec: {
        runStrategy: 'RerunOnFailure',
        template: { spec: { evictionStrategy: 'LiveMigrateIfPossible', nodeSelector } },
      },
    });
  }

  async reconcile(nodes: Node[], pods: Pod[]): Promise<void> {
    const { api } = this;
    const [vms, instances, migrations] = await Promise.all([
      api.list(`${KUBEVIRT}/virtualmachines`, labVm),
      api.list(`${KUBEVIRT}/virtualmachineinstances`, instanceSchema),
      listMigrations(api),
    ]);
    for (const instance of instances.filter(
      (candidate) => !vms.some((vm) => fullName(vm) === fullName(candidate)),
    ))
      await this.#shutDown(instance, pods);
    for (const vm of vms) {
      const instance = instances.find((candidate) => fullName(candidate) === fullName(vm));
      if (vm.spec.runStrategy === 'Halted') {
        this.shutDownByEviction.delete(fullName(vm));
        if (instance) await this.#shutDown(instance, pods);
      } else if (instance) {
        const migration = migrations.find(
          ({ spec, status }) => spec.vmiName === vm.metadata.name && status.phase === 'Scheduling',
        );
        await this.#sync(vm, instance, launchersOf(instance, pods), migration, nodes);
      } else if (vm.spec.runStrategy !== 'Manual' && !this.shutDownByEviction.has(fullName(vm)))
        await this.#start(vm);
    }
  }

  async #start(vm: LabVm): Promise<void> {
    const { namespace, name, annotations } = vm.metadata;
    const message = annotations['lab/pinned-by'];
    const body = {
      apiVersion: API_VERSION,
      kind: 'VirtualMachineInstance',
      metadata: { name },
      spec: vm.spec.template.spec,
      status: {
        phase: 'Scheduling',
        conditions: [{ type: 'LiveMigratable', status: message ? 'False' : 'True', message }],
      },
    };
    const instance = instanceSchema.parse(
      JSON.parse(
        await this.api.send('POST', `${KUBEVIRT}/namespaces/${namespace}/virtualmachineinstances`, { body }),
      ),
    );
    const preference = {
      matchExpressions: [
        { key: 'kubernetes.io/hostname', operator: 'In', values: [annotations['lab/prefers']] },
      ],
    };
    await this.#addLauncher(instance, vm.spec.template.spec.nodeSelector, {
      preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }],
    });
  }

  #addLauncher(
    { metadata }: Instance,
    nodeSelector: Record<string, string>,
    nodeAffinity?: object,
  ): Promise<void> {
    const labels = { 'kubevirt.io/created-by': metadata.uid };
    const podAntiAffinity = {
      requiredDuringSchedulingIgnoredDuringExecution: [
        { labelSelector: { matchLabels: labels }, topologyKey: 'kubernetes.io/hostname' },
      ],
    };
    return create(this.api, `/api/v1/namespaces/${metadata.namespace}/pods`, {
      metadata: {
        name: `virt-launcher-${metadata.name}-${randomBytes(3).toString('hex').slice(1)}`,
        labels,
        ownerReferences: ownedBy(API_VERSION, 'VirtualMachineInstance', metadata),
      },
      spec: {
        nodeSelector,
        affinity: { nodeAffinity, podAntiAffinity },
        containers: [{ name: 'compute', image: 'lab/virt-launcher' }],
        volumes: [{ name: 'private', emptyDir: {} }],
      },
    });
  }

  async #sync(
    vm: LabVm,
    instance: Instance,
    launchers: Pod[],
    migration: Migration | undefined,
    nodes: Node[],
  ): Promise<void> {
    const { api } = this;
    const { nodeName } = instance.status;
    const source = launchers.find(({ spec }) => nodeName !== undefined && spec.nodeName === nodeName);
    const arrived = launchers.find((pod) => pod !== source && isTrue(pod, 'Ready'));
    if (arrived && (!nodeName || migration)) {
      await api.merge(pathOf('virtualmachineinstances', instance.metadata), {
        status: { phase: 'Running', nodeName: arrived.spec.nodeName },
      });
      this.#evacuating.delete(`${instance.metadata.uid}@${nodeName}`);
      if (migration)
        await api.merge(pathOf('virtualmachineinstancemigrations', migration.metadata), {
          status: { phase: 'Succeeded' },
        });
      if (source) await this.#removePod(source);
    } else if (nodeName && !source) {
      const isNodeAlive = nodes.some((node) => node.metadata.name === nodeName && isTrue(node, 'Ready'));
      if (isNodeAlive) this.shutDownByEviction.add(fullName(vm));
      await this.#shutDown(instance, launchers);
    } else if (source && !migration && this.#evacuating.has(`${instance.metadata.uid}@${nodeName}`)) {
      const model = Object.keys(
        nodes.find(({ metadata }) => metadata.name === nodeName)?.metadata.labels ?? {},
      ).find((key) => key.startsWith('host-model-cpu.'));
      await this.#addLauncher(instance, {
        ...(model && { [model.replace('host-model-cpu', 'cpu-model-migration')]: 'true' }),
        ...source.spec.nodeSelector,
      });
      await this.recordMigration(instance.metadata.name, 'Scheduling');
    }
  }

  recordMigration(vmiName: string, phase: string): Promise<void> {
    const body = {
      apiVersion: API_VERSION,
      kind: 'VirtualMachineInstanceMigration',
      metadata: { generateName: 'kubevirt-evacuation-' },
      spec: { vmiName },
      status: { phase },
    };
    return create(this.api, `${KUBEVIRT}/namespaces/default/virtualmachineinstancemigrations`, body);
  }

  async #shutDown(instance: Instance, pods: Pod[]): Promise<void> {
    for (const pod of launchersOf(instance, pods)) await this.#removePod(pod);
    await this.api.remove(pathOf('virtualmachineinstances', instance.metadata), instance.metadata.uid);
  }

  #removePod({ metadata: { namespace, name, uid } }: Pod): Promise<void> {
    return this.api.remove(`/api/v1/namespaces/${namespace}/pods/${name}`, uid);
  }
}

function launchersOf({ metadata }: Instance, pods: Pod[]): Pod[] {
  return pods.filter(
    (pod) =>
      pod.metadata.labels['kubevirt.io/created-by'] === metadata.uid && !pod.metadata.deletionTimestamp,
  );
}
