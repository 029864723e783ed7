import { randomBytes } from 'node:crypto';
import type { KubeApi } from '../../src/kube/api.ts';
import { create, dropFinalizer, ownedBy } from '../cluster/objects.ts';
import { conditionStatus, isReady, type Node, type Pod, podSchema } from '../cluster/resources.ts';
import {
  API_VERSION,
  collectionOf,
  type Instance,
  instanceSchema,
  launchersOf,
  listInstances,
  listMigrations,
  listVms,
  type Migration,
  pathOf,
  type Vm,
} from './kubevirt-api.ts';
import { STRATEGY } from './maintenance.ts';
import { keyOf, podPath } from './names.ts';
import type { Webhook } from './webhooks.ts';

const FINALIZER = 'kubevirt.io/foregroundDeleteVirtualMachine';

export interface NewVm {
  name: string;
  /** Where it prefers to start. */
  on: string;
  nodeSelector?: Record<string, string>;
  /** Why it can't be live-migrated, in KubeVirt's words. */
  pinnedBy?: string;
  maintenanceStrategy?: string;
  hasHotplugDisk?: boolean;
  /** How long its guest takes to shut down. Without it, the instance goes at once. */
  shutdownMs?: number;
}

/** KubeVirt's VM, instance and migration controllers, with launcher pods that the real scheduler places. */
export class SimulatedKubeVirt {
  /** VMs that went down because their launcher was evicted. `RerunOnFailure` does not bring them back. */
  readonly shutDownByEviction = new Set<string>();
  /** VMs whose instance ended without a failure, which only a change of strategy starts again. */
  readonly #stopped = new Map<string, string | undefined>();
  readonly #evacuating = new Set<string>();

  constructor(
    private readonly api: KubeApi,
    private readonly isUp: (node: string) => boolean,
  ) {}

  /** A 429 is how a migration begins. A VM that can't migrate is let go under `LiveMigrateIfPossible`. */
  readonly webhook: Webhook = {
    name: 'virt-launcher-eviction-interceptor.kubevirt.io',
    rule: { apiGroups: [''], resources: ['pods/eviction'], operations: ['CREATE'] },
    onlyIf: "request.name.startsWith('virt-launcher-')",
    admit: async ({ name, namespace, dryRun }) => {
      const pod = await this.api.get(podPath({ namespace, name }), podSchema);
      const domain = pod?.metadata.annotations['kubevirt.io/domain'];
      const instance =
        domain &&
        (await this.api.get(pathOf('virtualmachineinstances', { namespace, name: domain }), instanceSchema));
      if (!instance || instance.status.nodeName !== pod?.spec.nodeName) return undefined;
      const strategy = instance.spec.evictionStrategy ?? 'None';
      if (strategy.startsWith('LiveMigrate') && conditionStatus(instance, 'LiveMigratable') === 'True') {
        if (!dryRun) this.#evacuating.add(`${instance.metadata.uid}@${instance.status.nodeName}`);
        return { code: 429, message: `Eviction triggered evacuation of VMI "${keyOf(instance)}"` };
      }
      return strategy === 'LiveMigrate'
        ? {
            code: 429,
            message: `VMI ${instance.metadata.name} is configured with an eviction strategy but is not live-migratable`,
          }
        : undefined;
    },
  };

  addVm(vm: NewVm): Promise<void> {
    const {
      name,
      on,
      nodeSelector = {},
      pinnedBy = '',
      maintenanceStrategy,
      hasHotplugDisk,
      shutdownMs,
    } = vm;
    const disk = { name: 'data', persistentVolumeClaim: { claimName: `${name}-data`, hotpluggable: true } };
    return create(this.api, collectionOf('virtualmachines', 'default'), {
      apiVersion: API_VERSION,
      kind: 'VirtualMachine',
      metadata: {
        name,
        labels: { [STRATEGY]: maintenanceStrategy },
        annotations: {
          'lab/prefers': on,
          'lab/pinned-by': pinnedBy,
          'lab/terminate-ms': shutdownMs?.toString(),
        },
      },
      spec: {
        runStrategy: 'RerunOnFailure',
        template: {
          spec: {
            evictionStrategy: 'LiveMigrateIfPossible',
            nodeSelector,
            volumes: hasHotplugDisk ? [disk] : [],
          },
        },
      },
    });
  }

  async reconcile(nodes: Node[], pods: Pod[]): Promise<void> {
    const { api } = this;
    const [vms, instances, migrations] = await Promise.all([
      listVms(api),
      listInstances(api),
      listMigrations(api),
    ]);
    for (const instance of instances.filter((candidate) => !vms.some((vm) => keyOf(vm) === keyOf(candidate))))
      await this.#shutDown(instance, pods);
    for (const vm of vms) {
      const instance = instances.find((candidate) => keyOf(candidate) === keyOf(vm));
      const { runStrategy } = vm.spec;
      if (runStrategy === 'Halted') this.shutDownByEviction.delete(keyOf(vm));
      if (this.#stopped.get(vm.metadata.uid) !== runStrategy) this.#stopped.delete(vm.metadata.uid);
      if (!instance) {
        if (this.#isDueToStart(vm)) await this.#start(vm);
      } else if (runStrategy === 'Halted' || instance.metadata.deletionTimestamp) {
        this.#stopped.set(vm.metadata.uid, runStrategy);
        await this.#shutDown(instance, pods);
      } else {
        const migration = migrations.find(
          ({ spec, status }) => spec.vmiName === vm.metadata.name && status.phase === 'Scheduling',
        );
        const launchers = launchersOf(instance, pods).filter(({ metadata }) => !metadata.deletionTimestamp);
        await this.#sync(vm, instance, launchers, migration, nodes);
      }
    }
  }

  #isDueToStart(vm: Vm): boolean {
    const hasEnded = this.#stopped.has(vm.metadata.uid) || this.shutDownByEviction.has(keyOf(vm));
    return vm.spec.runStrategy === 'Always' || (vm.spec.runStrategy === 'RerunOnFailure' && !hasEnded);
  }

  async #start(vm: Vm): Promise<void> {
    const { namespace, name, annotations } = vm.metadata;
    const message = annotations['lab/pinned-by'];
    const shutdownMs = annotations['lab/terminate-ms'];
    const body = {
      apiVersion: API_VERSION,
      kind: 'VirtualMachineInstance',
      metadata: {
        name,
        annotations: { 'lab/terminate-ms': shutdownMs },
        finalizers: shutdownMs && [FINALIZER],
      },
      spec: vm.spec.template.spec,
      status: {
        phase: 'Scheduling',
        conditions: [{ type: 'LiveMigratable', status: message ? 'False' : 'True', message }],
      },
    };
    const instance = instanceSchema.parse(
      JSON.parse(await this.api.send('POST', collectionOf('virtualmachineinstances', namespace), { body })),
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
    nodeSelector: Record<string, string> | undefined,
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
        labels: { ...labels, 'kubevirt.io': 'virt-launcher' },
        annotations: { ...metadata.annotations, 'kubevirt.io/domain': metadata.name },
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
    vm: Vm,
    instance: Instance,
    launchers: Pod[],
    migration: Migration | undefined,
    nodes: Node[],
  ): Promise<void> {
    const { api } = this;
    const { nodeName } = instance.status;
    const source = launchers.find(({ spec }) => nodeName !== undefined && spec.nodeName === nodeName);
    const arrived = launchers.find((pod) => pod !== source && isReady(pod));
    // A migration copies memory from its source, so one from a machine that is off never ends.
    if (arrived && (!nodeName || (migration && this.isUp(nodeName)))) {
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
      const isNodeAlive = nodes.some((node) => node.metadata.name === nodeName && isReady(node));
      if (isNodeAlive) this.shutDownByEviction.add(keyOf(vm));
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
    return create(this.api, collectionOf('virtualmachineinstancemigrations', 'default'), body);
  }

  async #shutDown(instance: Instance, pods: Pod[]): Promise<void> {
    const { metadata } = instance;
    const [path, launchers] = [pathOf('virtualmachineinstances', metadata), launchersOf(instance, pods)];
    for (const pod of launchers.filter((one) => !one.metadata.deletionTimestamp)) await this.#removePod(pod);
    if (!metadata.deletionTimestamp) await this.api.remove(path, metadata.uid);
    else if (launchers.length === 0) await dropFinalizer(this.api, path, metadata, FINALIZER);
  }

  #removePod({ metadata }: Pod): Promise<void> {
    return this.api.remove(podPath(metadata), metadata.uid);
  }
}
