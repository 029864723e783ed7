import type { Server } from 'node:https';
import type { KubeApi } from '../../src/kube/api.ts';
import { listInstances } from '../../src/kube/kubevirt/vms.ts';
import { readLonghorn } from '../../src/kube/longhorn/volumes.ts';
import { listNodes, listPods, nodePath } from '../../src/kube/nodes.ts';
import { isTrue } from '../../src/kube/objects.ts';
import { reconcileUntil } from '../cluster/objects.ts';
import type { Pki } from '../cluster/pki.ts';
import type { Site } from '../site.ts';
import { until } from '../wait.ts';
import { SimulatedAddons } from './addons.ts';
import { defineResources } from './definitions.ts';
import { SimulatedKubeVirt } from './kubevirt.ts';
import { SimulatedLonghorn } from './longhorn.ts';
import { SimulatedMachines } from './machines.ts';
import { lastNodeWebhook, reconcileMaintenance } from './maintenance.ts';
import { SimulatedRancher } from './rancher.ts';
import { serveWebhooks } from './webhooks.ts';

const CPU_LABELS = {
  'host-model-cpu.node.kubevirt.io/Skylake': 'true',
  'cpu-model-migration.node.kubevirt.io/Skylake': 'true',
};

/** What Harvester adds to RKE2, as simulated controllers over real custom resources. */
export class Harvester {
  readonly longhorn: SimulatedLonghorn;
  readonly kubevirt: SimulatedKubeVirt;
  readonly machines: SimulatedMachines;
  readonly addons: SimulatedAddons;
  readonly rancher: SimulatedRancher;
  #webhooks?: Server;

  private constructor(private readonly api: KubeApi) {
    this.longhorn = new SimulatedLonghorn(api);
    this.kubevirt = new SimulatedKubeVirt(api);
    this.machines = new SimulatedMachines(api);
    this.addons = new SimulatedAddons(api);
    this.rancher = new SimulatedRancher(api, this.kubevirt);
  }

  /** Comes with one VM on the last node, whose disk has a replica there and one on the first. */
  static async install(site: Site, api: KubeApi, pki: Pki): Promise<Harvester> {
    const { signal } = site.stopping;
    const harvester = new Harvester(api);
    const names = site.topology.nodes
      .filter(({ isWitness, isAbsent }) => !isWitness && !isAbsent)
      .map(({ name }) => name);
    const [first = '', last = ''] = [names[0], names.at(-1)];
    await defineResources(api, signal);
    harvester.#webhooks = await serveWebhooks(api, pki, [
      harvester.longhorn.webhook,
      harvester.kubevirt.webhook,
      harvester.addons.webhook,
      lastNodeWebhook(api),
    ]);
    for (const name of names) await api.merge(nodePath(name), { metadata: { labels: CPU_LABELS } });
    void reconcileUntil(signal, () => harvester.#reconcile());
    await until(
      'Longhorn',
      async () =>
        (await readLonghorn(api))?.nodes.filter((node) => isTrue(node, 'Ready')).length === names.length,
      { signal },
    );
    await harvester.kubevirt.addVm({ name: 'wiki', on: last });
    await harvester.longhorn.addVolume({
      name: 'wiki-disk',
      on: [...new Set([first, last])],
      vm: 'default/wiki',
    });
    await until(
      'the VM',
      async () =>
        (await listInstances(api))?.[0]?.status.nodeName &&
        (await readLonghorn(api))?.volumes[0]?.status.robustness === 'healthy',
      { signal },
    );
    return harvester;
  }

  close(): void {
    this.#webhooks?.close().closeAllConnections();
  }

  async #reconcile(): Promise<void> {
    const [nodes, pods] = await Promise.all([listNodes(this.api), listPods(this.api)]);
    const results = await Promise.allSettled([
      this.machines.reconcile(nodes),
      this.kubevirt.reconcile(nodes, pods),
      this.longhorn.reconcile(nodes, pods),
      this.addons.reconcile(pods),
      this.rancher.reconcile(pods),
      reconcileMaintenance(this.api, nodes, pods),
    ]);
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }
}
