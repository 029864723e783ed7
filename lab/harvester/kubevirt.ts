import type { KubeApi } from '../../src/kube/api.ts';
import { create, dropFinalizer } from '../cluster/objects.ts';
import { conditionStatus, isReady, type Node, type Pod, podSchema } from '../cluster/resources.ts';
import { addLauncher, FINALIZER, selectorAfterMigration, startInstance } from './instances.ts';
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
import { keyOf, podPath } from './names.ts';
import { createVm, type NewVm } from './new-vm.ts';
import type { Webhook } from './webhooks.ts';

/** KubeVirt's VM, instance and migration controllers, with launcher pods that the real scheduler places. */
export class SimulatedKubeVirt {
  /** VMs that went down because their launcher was evicted. `RerunOnFailure` does not bring them back. */
  readonly shutDownByEviction = new Set<string>();
  /** VMs whose instance ended without a failure, which only a change of strategy starts again. */
  readonly #stopped = new Map<string, string | undefined>();
  readonly #evacuating = new Set<string>();
  /** The domain that each instance was started with. */
  readonly #domains = new Map<string, string>();
  /** Lets a test hold every migration in its copy, or fail it with this reason. */
  migrationFault?: 'stalls' | { reason: string };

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
    return createVm(this.api, vm);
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
      const [stopRequest] = vm.status.stateChangeRequests ?? [];
      if (!instance) {
        if (stopRequest ? runStrategy !== 'Halted' : this.#isDueToStart(vm)) await this.#start(vm);
      } else if (stopRequest?.uid === instance.metadata.uid) {
        await this.#shutDown(instance, pods);
      } else if (runStrategy === 'Halted' || instance.metadata.deletionTimestamp) {
        this.#stopped.set(vm.metadata.uid, runStrategy);
        await this.#shutDown(instance, pods);
      } else {
        const migration = migrations.find(
          ({ metadata, spec, status }) =>
            `${metadata.namespace}/${spec.vmiName}` === keyOf(vm) &&
            (status.phase ?? 'Scheduling') === 'Scheduling',
        );
        const launchers = launchersOf(instance, pods).filter(({ metadata }) => !metadata.deletionTimestamp);
        await this.#sync(vm, instance, launchers, migration, nodes);
      }
      await this.#report(vm, instance);
    }
  }

  async #start(vm: Vm): Promise<void> {
    const { metadata } = await startInstance(this.api, vm);
    this.#domains.set(metadata.uid, JSON.stringify(vm.spec.template.spec.domain));
  }

  /** A restart's request goes once its instance has, and a changed domain waits for the next one. */
  async #report({ metadata, spec, status }: Vm, instance: Instance | undefined): Promise<void> {
    const path = `${pathOf('virtualmachines', metadata)}/status`;
    const [request] = status.stateChangeRequests ?? [];
    if (request && request.uid !== instance?.metadata.uid)
      await this.api.merge(path, { status: { stateChangeRequests: null } });
    const started = instance && this.#domains.get(instance.metadata.uid);
    const isBehind = started !== undefined && started !== JSON.stringify(spec.template.spec.domain);
    if (isBehind !== (conditionStatus({ status }, 'RestartRequired') === 'True'))
      await this.api.merge(path, {
        status: { conditions: isBehind ? [{ type: 'RestartRequired', status: 'True' }] : null },
      });
  }

  #isDueToStart(vm: Vm): boolean {
    const hasEnded = this.#stopped.has(vm.metadata.uid) || this.shutDownByEviction.has(keyOf(vm));
    return vm.spec.runStrategy === 'Always' || (vm.spec.runStrategy === 'RerunOnFailure' && !hasEnded);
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
    const fault = migration && this.migrationFault;
    const setPhase = (one: Migration, status: object): Promise<void> =>
      api.merge(pathOf('virtualmachineinstancemigrations', one.metadata), { status });
    if (source && migration && !migration.status.phase) {
      await addLauncher(api, instance, {
        ...migration.spec.addedNodeSelector,
        ...selectorAfterMigration(instance, source, nodes),
      });
      await setPhase(migration, { phase: 'Scheduling' });
    } else if (fault) {
      if (fault !== 'stalls')
        await setPhase(migration, { phase: 'Failed', migrationState: { failureReason: fault.reason } });
    } else if (arrived && (!nodeName || (migration && this.isUp(nodeName)))) {
      await api.merge(pathOf('virtualmachineinstances', instance.metadata), {
        status: { phase: 'Running', nodeName: arrived.spec.nodeName },
      });
      this.#evacuating.delete(`${instance.metadata.uid}@${nodeName}`);
      if (migration) await setPhase(migration, { phase: 'Succeeded' });
      if (source) await this.#removePod(source);
    } else if (nodeName && !source) {
      const isNodeAlive = nodes.some((node) => node.metadata.name === nodeName && isReady(node));
      if (isNodeAlive) this.shutDownByEviction.add(keyOf(vm));
      await this.#shutDown(instance, launchers);
    } else if (source && !migration && this.#evacuating.has(`${instance.metadata.uid}@${nodeName}`)) {
      await this.recordMigration(instance.metadata.name, undefined, instance.metadata.namespace);
    } else if (source && !migration) {
      // Their migration has failed or been deleted.
      for (const pod of launchers.filter((one) => one !== source)) await this.#removePod(pod);
    }
  }

  recordMigration(vmiName: string, phase: string | undefined, namespace = 'default'): Promise<void> {
    const body = {
      apiVersion: API_VERSION,
      kind: 'VirtualMachineInstanceMigration',
      metadata: { generateName: 'kubevirt-evacuation-' },
      spec: { vmiName },
      status: { phase },
    };
    return create(this.api, collectionOf('virtualmachineinstancemigrations', namespace), body);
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
