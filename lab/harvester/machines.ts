import { randomBytes } from 'node:crypto';
import type { KubeApi } from '../../src/kube/api.ts';
import { MACHINE_ANNOTATION, machineSchema } from '../../src/kube/harvester/machines.ts';
import { nodePath } from '../../src/kube/nodes.ts';
import type { Node } from '../../src/kube/objects.ts';
import { create, dropFinalizer } from '../cluster/objects.ts';

const MACHINES = '/apis/cluster.x-k8s.io/v1beta1/namespaces/fleet-local/machines';
const MACHINE_FINALIZER = 'machine.cluster.x-k8s.io';
const NODE_FINALIZER = 'wrangler.cattle.io/node-remove-controller';

/** Cluster API's Machines, and Harvester's controller that deletes one with its Node. */
export class SimulatedMachines {
  /** Nodes on which fleet-agent keeps coming back, so that their Machine's drain never ends. */
  readonly neverDrains = new Set<string>();

  constructor(private readonly api: KubeApi) {}

  async addMachine(node: string): Promise<string> {
    const name = `custom-${randomBytes(6).toString('hex')}`;
    await create(this.api, MACHINES, {
      apiVersion: 'cluster.x-k8s.io/v1beta1',
      kind: 'Machine',
      metadata: { name, finalizers: [MACHINE_FINALIZER] },
      status: { phase: 'Running', nodeRef: { name: node } },
    });
    return name;
  }

  async reconcile(nodes: Node[]): Promise<void> {
    const { api } = this;
    const machines = await api.list(MACHINES, machineSchema);
    for (const { metadata } of nodes) {
      const own = machines.find(
        (machine) => machine.metadata.name === metadata.annotations[MACHINE_ANNOTATION],
      );
      if (!(MACHINE_ANNOTATION in metadata.annotations)) {
        const annotations = { [MACHINE_ANNOTATION]: await this.addMachine(metadata.name) };
        await api.merge(nodePath(metadata.name), {
          metadata: { annotations, finalizers: [...metadata.finalizers, NODE_FINALIZER] },
        });
      } else if (metadata.deletionTimestamp && metadata.finalizers.includes(NODE_FINALIZER)) {
        if (!own) await dropFinalizer(api, nodePath(metadata.name), metadata, NODE_FINALIZER);
        else if (!own.metadata.deletionTimestamp)
          await api.remove(`${MACHINES}/${own.metadata.name}`, own.metadata.uid);
      }
    }
    for (const { metadata, status } of machines.filter((machine) => machine.metadata.deletionTimestamp)) {
      const path = `${MACHINES}/${metadata.name}`;
      const node = nodes.find((candidate) => candidate.metadata.name === status.nodeRef?.name);
      if (
        node &&
        this.neverDrains.has(node.metadata.name) &&
        !('machine.cluster.x-k8s.io/exclude-node-draining' in metadata.annotations)
      ) {
        if (status.phase !== 'Deleting')
          await api.merge(path, { status: { phase: 'Deleting', deletion: { reason: 'DrainingNode' } } });
        continue;
      }
      // It goes by name, so a stale Machine takes a live namesake with it.
      if (node) await api.remove(nodePath(node.metadata.name), node.metadata.uid);
      await dropFinalizer(api, path, metadata, MACHINE_FINALIZER);
    }
  }
}
