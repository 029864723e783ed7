import type { Server } from 'node:https';
import type { KubeApi } from '../../src/kube/api.ts';
import type { Kubelets } from '../cluster/kubelets.ts';
import type { ClusterParts } from '../cluster/node-service.ts';
import { create, reconcileUntil } from '../cluster/objects.ts';
import { isReady, listNodes, listPods, nodePath } from '../cluster/resources.ts';
import { SimulatedVelero } from '../velero/velero.ts';
import { until } from '../wait.ts';
import { SimulatedAddons } from './addons.ts';
import { defineResources } from './definitions.ts';
import { type Host, HostOs } from './host-os.ts';
import { SimulatedHotplug } from './hotplug.ts';
import { installIngressNginx } from './ingress-nginx.ts';
import { SimulatedKubeVirt } from './kubevirt.ts';
import { listInstances } from './kubevirt-api.ts';
import { SimulatedLonghorn } from './longhorn.ts';
import { listLonghornNodes, listVolumes } from './longhorn-api.ts';
import { SimulatedMachines } from './machines.ts';
import { SimulatedMaintenance } from './maintenance.ts';
import { SimulatedNodeManager } from './node-manager.ts';
import { SimulatedRancher } from './rancher.ts';
import { runStrategyWebhook, saveRunStrategies } from './run-strategy.ts';
import { HARVESTER_KINDS } from './schemas.ts';
import { installSettings, makeSupportBundles, reservedMemoryWebhook } from './settings.ts';
import { SystemPods } from './system-pods.ts';
import { VirtApi } from './virt-api.ts';
import { SimulatedVmBackups } from './vm-backups.ts';
import { serveWebhooks } from './webhooks.ts';

const CPU_LABELS = Object.fromEntries(
  [
    'cpu-vendor.node.kubevirt.io/Intel',
    'host-model-cpu.node.kubevirt.io/Skylake',
    'cpu-model-migration.node.kubevirt.io/Skylake',
    ...['Penryn', 'Haswell', 'Haswell-noTSX', 'Broadwell', 'Skylake-Client', 'Skylake-Server'].map(
      (model) => `cpu-model.node.kubevirt.io/${model}`,
    ),
  ].map((key) => [key, 'true']),
);

/** What Harvester adds to RKE2, as simulated controllers over real custom resources. */
export class Harvester {
  /** Which release it behaves as. 1.5 is like 1.6 in all that is simulated, and 1.7 brings KubeVirt 1.6. */
  version: '1.6' | '1.7' = '1.7';
  /** As for a while after a boot: no VM can be changed. */
  isWebhookDown = false;
  readonly longhorn: SimulatedLonghorn;
  readonly kubevirt: SimulatedKubeVirt;
  readonly machines: SimulatedMachines;
  readonly addons: SimulatedAddons;
  readonly rancher: SimulatedRancher;
  readonly hotplug: SimulatedHotplug;
  readonly virtApi: VirtApi;
  readonly vmBackups: SimulatedVmBackups;
  readonly nodeManager: SimulatedNodeManager;
  velero?: SimulatedVelero;
  readonly #maintenance: SimulatedMaintenance;
  readonly #systemPods: SystemPods;
  #webhooks?: Server;

  private constructor(
    private readonly api: KubeApi,
    kubelets: Kubelets,
    hosts: Host[],
    signal: AbortSignal,
  ) {
    this.longhorn = new SimulatedLonghorn(api);
    kubelets.canMount = this.longhorn.tickets.canMount;
    this.virtApi = new VirtApi(api, signal);
    this.vmBackups = new SimulatedVmBackups(api, signal);
    this.nodeManager = new SimulatedNodeManager(api, (node) =>
      kubelets.isUp(node) ? hosts.find(({ machine }) => machine.name === node)?.machine.paths.oem : undefined,
    );
    this.kubevirt = new SimulatedKubeVirt(api, (node) => kubelets.isUp(node));
    this.machines = new SimulatedMachines(api);
    this.hotplug = new SimulatedHotplug(api, () => this.version === '1.7');
    this.#maintenance = new SimulatedMaintenance(api, () => this.version === '1.7');
    this.#systemPods = new SystemPods(api);
    this.addons = new SimulatedAddons(api);
    this.rancher = new SimulatedRancher(api, this.kubevirt);
  }

  /** Comes with one VM on the last node, whose disk has a replica there and one on the first. */
  static async install(
    { site, controlPlane, pki, kubelets }: ClusterParts,
    hosts: Host[],
  ): Promise<Harvester> {
    const [{ signal }, { api }] = [site.stopping, controlPlane];
    const harvester = new Harvester(api, kubelets, hosts, signal);
    const names = site.topology.nodes
      .filter(({ isWitness, isAbsent }) => !isWitness && !isAbsent)
      .map(({ name }) => name);
    const [first = '', last = ''] = [names[0], names.at(-1)];
    await defineResources(api, HARVESTER_KINDS, signal);
    await create(api, '/api/v1/namespaces', { metadata: { name: 'fleet-local' } });
    harvester.#webhooks = await serveWebhooks(api, pki, [
      harvester.longhorn.webhook,
      harvester.kubevirt.webhook,
      harvester.addons.webhook,
      harvester.hotplug.webhook,
      harvester.#maintenance.webhook,
      harvester.vmBackups.webhook,
      harvester.nodeManager.webhook,
      reservedMemoryWebhook,
      runStrategyWebhook(() => harvester.isWebhookDown),
    ]);
    await harvester.#systemPods.install();
    await installSettings(api, pki);
    await harvester.virtApi.serve(pki);
    harvester.vmBackups.start();
    harvester.nodeManager.start(signal);
    makeSupportBundles(api, signal);
    for (const host of hosts) new HostOs(host, controlPlane).install();
    if (site.topology.apps?.includes('ingress-nginx')) await installIngressNginx(api, signal);
    if (site.topology.apps?.includes('velero'))
      harvester.velero = new SimulatedVelero(api, harvester.virtApi, signal);
    await harvester.velero?.install();
    for (const name of names) await api.merge(nodePath(name), { metadata: { labels: CPU_LABELS } });
    void reconcileUntil(signal, () => harvester.#reconcile());
    await until(
      'Longhorn',
      async () => (await listLonghornNodes(api)).filter(isReady).length === names.length,
      { signal },
    );
    await harvester.kubevirt.addVm({ name: 'wiki', on: last, hasDisk: true });
    await harvester.longhorn.addVolume({
      name: 'wiki-disk',
      on: [...new Set([first, last])],
      vm: 'default/wiki',
    });
    await until(
      'the VM',
      async () =>
        (await listInstances(api))[0]?.status.nodeName &&
        (await listVolumes(api))[0]?.status.robustness === 'healthy',
      { signal },
    );
    return harvester;
  }

  close(): void {
    this.#webhooks?.close().closeAllConnections();
    this.virtApi.close();
    this.velero?.close();
  }

  async #reconcile(): Promise<void> {
    const [nodes, pods] = await Promise.all([listNodes(this.api), listPods(this.api)]);
    const results = await Promise.allSettled([
      this.machines.reconcile(nodes),
      this.kubevirt.reconcile(nodes, pods),
      this.longhorn.reconcile(nodes, pods),
      this.addons.reconcile(pods),
      this.rancher.reconcile(pods),
      this.hotplug.reconcile(pods),
      this.#maintenance.reconcile(nodes, pods),
      this.#systemPods.reconcile(nodes),
      this.nodeManager.reconcile(nodes),
      saveRunStrategies(this.api),
    ]);
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }
}
