import { SCALE_AVAILABLE } from '../../jobs/cluster/power/rancher.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { isHalted, listVms } from '../../src/kube/kubevirt/vms.ts';
import type { Pod } from '../../src/kube/objects.ts';
import { listWorkloads, refOf, scale } from '../../src/kube/workloads.ts';
import { create, oneContainer } from '../cluster/objects.ts';
import type { SimulatedKubeVirt } from './kubevirt.ts';

const NAMESPACE = 'cattle-system';
const REPLICAS = 2;

/** The Rancher inside Harvester, and an outside one that has imported it and runs a cluster on its VMs. */
export class SimulatedRancher {
  /** VMs that the outside Rancher replaces if it sees them stop. */
  readonly machines = new Set<string>();
  #isImported = false;

  constructor(
    private readonly api: KubeApi,
    private readonly kubevirt: SimulatedKubeVirt,
  ) {}

  async importCluster(): Promise<void> {
    const { api } = this;
    await create(api, '/api/v1/namespaces', { metadata: { name: NAMESPACE } });
    for (const name of ['rancher', 'cattle-cluster-agent']) {
      const annotations = name === 'rancher' ? { [SCALE_AVAILABLE]: String(REPLICAS) } : {};
      await create(api, `/apis/apps/v1/namespaces/${NAMESPACE}/deployments`, {
        metadata: { name, annotations },
        spec: oneContainer(name, REPLICAS),
      });
    }
    this.#isImported = true;
  }

  async reconcile(pods: Pod[]): Promise<void> {
    if (!this.#isImported) return;
    const { api } = this;
    const runs = (app: string): boolean => pods.some(({ metadata }) => metadata.labels.app === app);
    for (const deployment of await listWorkloads(api, NAMESPACE)) {
      const { name, annotations } = deployment.metadata;
      const wanted =
        name === 'rancher' ? Number(annotations[SCALE_AVAILABLE]) : runs('rancher') ? REPLICAS : 0;
      if (wanted > 0 && deployment.spec.replicas !== wanted) await scale(api, refOf(deployment), wanted);
    }
    if (!runs('cattle-cluster-agent')) return;
    for (const vm of (await listVms(api)).filter(
      (one) => this.machines.has(one.metadata.name) && isHalted(one),
    ))
      await this.kubevirt.addVm({
        name: `${vm.metadata.name}-replacement`,
        on: vm.metadata.annotations['lab/prefers'] ?? '',
      });
  }
}
