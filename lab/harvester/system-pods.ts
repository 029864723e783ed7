import type { KubeApi } from '../../src/kube/api.ts';
import { create } from '../cluster/objects.ts';
import type { Node } from '../cluster/resources.ts';
import { isWitness } from './names.ts';

const DEPLOYMENTS = '/apis/apps/v1/namespaces/harvester-system/deployments';
const COMPONENTS = { harvester: 'apiserver', 'harvester-webhook': 'webhook-server' };
const MOST_REPLICAS = 3;

/**
 * The chart's two Deployments, whose replicas may not share a node. Rancher scales them to the number of Nodes,
 * cordoned ones included. It counts a witness too, which the lab leaves out so that it starts with every pod Ready.
 */
export class SystemPods {
  #replicas?: number;

  constructor(private readonly api: KubeApi) {}

  async install(): Promise<void> {
    await create(this.api, '/api/v1/namespaces', { metadata: { name: 'harvester-system' } });
    for (const [name, component] of Object.entries(COMPONENTS)) {
      const labels = { 'app.kubernetes.io/name': 'harvester', 'app.kubernetes.io/component': component };
      const matchExpressions = Object.entries(labels).map(([key, value]) => ({
        key,
        operator: 'In',
        values: [value],
      }));
      const podAntiAffinity = {
        requiredDuringSchedulingIgnoredDuringExecution: [
          { labelSelector: { matchExpressions }, topologyKey: 'kubernetes.io/hostname' },
        ],
      };
      await create(this.api, DEPLOYMENTS, {
        metadata: { name, annotations: { 'management.cattle.io/scale-available': String(MOST_REPLICAS) } },
        spec: {
          selector: { matchLabels: labels },
          template: {
            metadata: { labels },
            spec: { affinity: { podAntiAffinity }, containers: [{ name, image: `lab/${name}` }] },
          },
        },
      });
    }
  }

  async reconcile(nodes: Node[]): Promise<void> {
    const replicas = Math.min(MOST_REPLICAS, nodes.filter((node) => !isWitness(node)).length);
    if (replicas === this.#replicas) return;
    for (const name of Object.keys(COMPONENTS))
      await this.api.merge(`${DEPLOYMENTS}/${name}`, { spec: { replicas } });
    this.#replicas = replicas;
  }
}
