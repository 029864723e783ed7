import type { KubeApi } from '../../src/kube/api.ts';
import { create, oneContainer } from '../cluster/objects.ts';
import { type Metadata, resourceSchema } from '../cluster/resources.ts';
import type { SimulatedKubeVirt } from './kubevirt.ts';

const NAMESPACE = 'cattle-system';
const DEPLOYMENTS = `/apis/apps/v1/namespaces/${NAMESPACE}/deployments`;
const SCALE_AVAILABLE = 'management.cattle.io/scale-available';
const REPLICAS = 2;

/** The Rancher inside Harvester, and an outside one that has imported it and runs a cluster on its VMs. */
export class SimulatedRancher {
  /** VMs that the outside Rancher replaces if it sees them stop. */
  readonly machines = new Set<string>();
  /** The outside Rancher reaches the cluster only through a tunnel that the agent opens. */
  isAgentConnected = false;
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
      await create(api, DEPLOYMENTS, { metadata: { name, annotations }, spec: oneContainer(name, REPLICAS) });
    }
    this.#isImported = true;
  }

  async reconcile(pods: { metadata: Metadata }[]): Promise<void> {
    if (!this.#isImported) return;
    const { api } = this;
    const runs = (app: string): boolean => pods.some(({ metadata }) => metadata.labels.app === app);
    this.isAgentConnected = runs('cattle-cluster-agent');
    for (const { metadata, spec } of await api.list(
      DEPLOYMENTS,
      resourceSchema<{ replicas: number }, object>(),
    )) {
      const { name, annotations } = metadata;
      const replicas =
        name === 'rancher' ? Number(annotations[SCALE_AVAILABLE]) : runs('rancher') ? REPLICAS : 0;
      if (replicas > 0 && spec.replicas !== replicas)
        await api.merge(`${DEPLOYMENTS}/${name}`, { spec: { replicas } });
    }
    if (!this.isAgentConnected) return;
    const vms = await api.list(
      '/apis/kubevirt.io/v1/virtualmachines',
      resourceSchema<{ runStrategy?: string }, object>(),
    );
    for (const { metadata, spec } of vms) {
      if (this.machines.has(metadata.name) && spec.runStrategy === 'Halted')
        await this.kubevirt.addVm({
          name: `${metadata.name}-replacement`,
          on: metadata.annotations['lab/prefers'] ?? '',
        });
    }
  }
}
