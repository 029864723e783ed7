import { randomBytes } from 'node:crypto';
import type { KubeApi } from '../../src/kube/api.ts';
import { createWithStatus, dropFinalizer, timestamp } from '../cluster/objects.ts';
import { hasRole, type Node, nodePath, type Resource, resourceSchema } from '../cluster/resources.ts';

const MACHINES = '/apis/cluster.x-k8s.io/v1beta1/namespaces/fleet-local/machines';
const MACHINE_OF_NODE = 'cluster.x-k8s.io/machine';
const MACHINE_FINALIZER = 'machine.cluster.x-k8s.io';
const NODE_FINALIZER = 'wrangler.cattle.io/node-remove-controller';
const EXCLUDE_DRAINING = 'machine.cluster.x-k8s.io/exclude-node-draining';
const ETCD_HOOK = 'pre-terminate.delete.hook.machine.cluster.x-k8s.io/rke-bootstrap-cleanup';

type Machine = Resource<object, { nodeRef?: { name: string }; conditions?: { type: string }[] }>;
const machineSchema = resourceSchema<object, Machine['status']>();

/** Cluster API's Machines, Rancher's hook on those of etcd, and Harvester's controller that deletes one with its Node. */
export class SimulatedMachines {
  /** Nodes on which fleet-agent keeps coming back, so that their Machine's drain never ends and they stay. */
  readonly neverDrains = new Set<string>();
  /** How long Rancher takes to join the other nodes through another server, for which it holds an etcd Machine. */
  rejoinMs = 0;

  constructor(private readonly api: KubeApi) {}

  async addMachine(node: string, isEtcd = false): Promise<string> {
    const name = `custom-${randomBytes(6).toString('hex')}`;
    await createWithStatus(this.api, MACHINES, {
      apiVersion: 'cluster.x-k8s.io/v1beta1',
      kind: 'Machine',
      metadata: {
        name,
        annotations: isEtcd ? { [ETCD_HOOK]: 'rke-bootstrap-controller' } : {},
        finalizers: [MACHINE_FINALIZER],
      },
      status: { phase: 'Running', nodeRef: { name: node } },
    });
    return name;
  }

  async reconcile(nodes: Node[]): Promise<void> {
    const machines = await this.api.list(MACHINES, machineSchema);
    for (const node of nodes) await this.#syncNode(node, machines);
    for (const machine of machines.filter(({ metadata }) => metadata.deletionTimestamp))
      await this.#delete(machine, nodes);
  }

  async #syncNode(node: Node, machines: Machine[]): Promise<void> {
    const { api } = this;
    const { metadata } = node;
    if (!(MACHINE_OF_NODE in metadata.annotations)) {
      const annotations = { [MACHINE_OF_NODE]: await this.addMachine(metadata.name, hasRole(node, 'etcd')) };
      return await api.merge(nodePath(metadata.name), {
        metadata: { annotations, finalizers: [...metadata.finalizers, NODE_FINALIZER] },
      });
    }
    if (!metadata.deletionTimestamp || !metadata.finalizers.includes(NODE_FINALIZER)) return;
    const own = machines.find((machine) => machine.metadata.name === metadata.annotations[MACHINE_OF_NODE]);
    if (own) await api.remove(`${MACHINES}/${own.metadata.name}`, own.metadata.uid);
    // The finalizer does not wait for the Machine to go.
    if (!own || !this.neverDrains.has(metadata.name))
      await dropFinalizer(api, nodePath(metadata.name), metadata, NODE_FINALIZER);
  }

  async #delete(machine: Machine, nodes: Node[]): Promise<void> {
    const { metadata, status } = machine;
    // It goes by name, so a stale Machine takes a live namesake with it.
    const node = nodes.find((candidate) => candidate.metadata.name === status.nodeRef?.name)?.metadata;
    if (node && this.neverDrains.has(node.name) && !(EXCLUDE_DRAINING in metadata.annotations))
      return await this.#waitFor(machine, 'DrainingSucceeded', 'Draining');
    const deletingForMs = Date.now() - Date.parse(metadata.deletionTimestamp ?? '');
    if (ETCD_HOOK in metadata.annotations && deletingForMs < this.rejoinMs)
      return await this.#waitFor(machine, 'PreTerminateDeleteHookSucceeded', 'WaitingExternalHook');
    if (node) await this.api.remove(nodePath(node.name), node.uid);
    await dropFinalizer(this.api, `${MACHINES}/${metadata.name}`, metadata, MACHINE_FINALIZER);
  }

  async #waitFor({ metadata, status }: Machine, type: string, reason: string): Promise<void> {
    if (status.conditions?.[0]?.type === type) return;
    await this.api.merge(`${MACHINES}/${metadata.name}/status`, {
      status: {
        phase: 'Deleting',
        conditions: [{ type, status: 'False', reason, lastTransitionTime: timestamp() }],
      },
    });
  }
}
