import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import type { KubeApi } from '../../src/kube/api.ts';
import { create, createWithStatus, ownedBy } from '../cluster/objects.ts';
import { conditionStatus, isReady, type Node, objectMeta, type Pod } from '../cluster/resources.ts';
import { type Instance, launchersOf, listInstances } from './kubevirt-api.ts';
import {
  attachmentSchema,
  LONGHORN,
  type LonghornNode,
  listLonghornNodes,
  listReplicas,
  listVolumes,
  longhornNodeSchema,
  type Replica,
  type Volume,
} from './longhorn-api.ts';
import { isWitness, keyOf } from './names.ts';
import { SimulatedTickets } from './tickets.ts';
import type { Webhook } from './webhooks.ts';

const BUDGETS = '/apis/policy/v1/namespaces/longhorn-system/poddisruptionbudgets';
const typed = (kind: string): object => ({ apiVersion: 'longhorn.io/v1beta2', kind });

const isSound = ({ spec }: Replica): boolean => spec.healthyAt !== '' && spec.failedAt === '';

function nodeThatWants(
  { metadata: { annotations } }: Volume,
  instances: Instance[],
  pods: Pod[],
): string | undefined {
  const instance = instances.find((one) => keyOf(one) === annotations['lab/vm']);
  if (instance) return instance.status.nodeName ?? launchersOf(instance, pods)[0]?.spec.nodeName;
  return pods.find((pod) => keyOf(pod) === annotations['lab/pod'])?.spec.nodeName;
}

export interface NewVolume {
  name: string;
  /** Where its replicas start. */
  on: string[];
  /** `namespace/name` of a VM that it follows from node to node. */
  vm?: string;
  /** A node that it is attached to from Longhorn's UI, and stays attached to. */
  attachedTo?: string;
  /** `namespace/name` of a StatefulSet whose first pod it follows. */
  statefulSet?: string;
}

/** Longhorn's node, replica and volume controllers, under Harvester's drain policy `allow-if-replica-is-stopped`. */
export class SimulatedLonghorn {
  /** Lets a test act while a replica is being built. */
  isRebuildStalled = false;
  readonly #introduced = new Set<string>();
  readonly #cleanedUp = new Set<string>();

  readonly tickets: SimulatedTickets;

  constructor(private readonly api: KubeApi) {
    this.tickets = new SimulatedTickets(api);
  }

  readonly webhook: Webhook = {
    name: 'validator.longhorn.io',
    rule: { apiGroups: ['longhorn.io'], resources: ['nodes'], operations: ['UPDATE', 'DELETE'] },
    admit: async ({ name, object, oldObject }) => {
      if (object) {
        const { spec } = longhornNodeSchema.parse(object);
        return spec.evictionRequested && spec.allowScheduling
          ? { code: 422, message: `need to disable scheduling on node ${name} for node eviction` }
          : undefined;
      }
      const node = longhornNodeSchema.parse(oldObject);
      const ready = node.status.conditions?.find(({ type }) => type === 'Ready');
      const replicas = (await listReplicas(this.api)).filter(({ spec }) => spec.nodeID === name).length;
      if (ready?.reason === 'KubernetesNodeGone' && !node.spec.allowScheduling && replicas === 0)
        return undefined;
      return {
        code: 422,
        message: `could not delete node ${name} with node ready condition is ${ready?.status}, reason is ${ready?.reason}, node schedulable ${node.spec.allowScheduling}, and ${replicas} replica, 0 engine running on it`,
      };
    },
  };

  async addVolume({ name, on, vm, attachedTo, statefulSet }: NewVolume): Promise<void> {
    const { api } = this;
    for (const node of on) await this.#addReplica(name, node, new Date().toISOString());
    const attachmentTickets = attachedTo
      ? { 'longhorn-ui': { type: 'longhorn-api', nodeID: attachedTo } }
      : {};
    await create(api, `${LONGHORN}/volumeattachments`, {
      ...typed('VolumeAttachment'),
      metadata: { name },
      spec: { volume: name, attachmentTickets },
    });
    const [namespace = 'default', workloadName] = (vm ?? statefulSet)?.split('/') ?? [];
    const workloadsStatus = workloadName && [
      { workloadName, workloadType: vm ? 'VirtualMachineInstance' : 'StatefulSet' },
    ];
    const status = { kubernetesStatus: { namespace, pvcName: name, workloadsStatus } };
    await createWithStatus(api, `${LONGHORN}/volumes`, {
      ...typed('Volume'),
      metadata: {
        name,
        annotations: { 'lab/vm': vm ?? '', 'lab/pod': statefulSet ? `${statefulSet}-0` : '' },
      },
      spec: { numberOfReplicas: on.length },
      status,
    });
  }

  async reconcile(nodes: Node[], pods: Pod[]): Promise<void> {
    const { api } = this;
    const [own, volumes, replicas, attachments, instances] = await Promise.all([
      listLonghornNodes(api),
      listVolumes(api),
      listReplicas(api),
      api.list(`${LONGHORN}/volumeattachments`, attachmentSchema),
      listInstances(api),
    ]);
    for (const { metadata } of nodes.filter(
      (node) => !isWitness(node) && !this.#introduced.has(node.metadata.uid),
    )) {
      await create(api, `${LONGHORN}/nodes`, {
        ...typed('Node'),
        metadata: { name: metadata.name },
        spec: { allowScheduling: true, evictionRequested: false },
      });
      this.#introduced.add(metadata.uid);
    }
    for (const volume of volumes) {
      const mine = replicas.filter(({ spec }) => spec.volumeName === volume.metadata.name);
      const attachment = attachments.find(({ metadata }) => metadata.name === volume.metadata.name);
      const attachedTo = attachment
        ? await this.tickets.attach(volume, attachment, nodeThatWants(volume, instances, pods))
        : '';
      await this.#syncVolume(volume, attachedTo, mine, own);
    }
    for (const node of own) {
      const kubernetes = nodes.find(({ metadata }) => metadata.name === node.metadata.name);
      await this.#syncNode(node, kubernetes);
      if (kubernetes) await this.#syncInstanceManager(node, kubernetes, pods, volumes, replicas);
    }
  }

  #addReplica(volumeName: string, nodeID: string, healthyAt: string): Promise<void> {
    const name = `${volumeName}-r-${randomBytes(4).toString('hex')}`;
    return create(this.api, `${LONGHORN}/replicas`, {
      ...typed('Replica'),
      metadata: { name },
      spec: { volumeName, nodeID, healthyAt, failedAt: '' },
    });
  }

  /** A replica leaves an evicting node only after another has been built, and never if no node can take one. */
  async #syncVolume(
    volume: Volume,
    currentNodeID: string,
    replicas: Replica[],
    nodes: LonghornNode[],
  ): Promise<void> {
    const { name } = volume.metadata;
    const nodeOf = ({ spec }: Replica): LonghornNode | undefined =>
      nodes.find(({ metadata }) => metadata.name === spec.nodeID);
    const isUp = (replica: Replica): boolean => isReady(nodeOf(replica) ?? { status: {} });
    const working = replicas.filter((replica) => isSound(replica) && isUp(replica));
    const leaving = working.filter((replica) => nodeOf(replica)?.spec.evictionRequested);
    const building = replicas.find(({ spec }) => !spec.healthyAt && !spec.failedAt);
    const taker = nodes.find(
      (node) =>
        node.spec.allowScheduling &&
        isReady(node) &&
        conditionStatus(node, 'Schedulable') === 'True' &&
        !replicas.some(({ spec }) => spec.nodeID === node.metadata.name),
    );
    const isShort = working.length - leaving.length < volume.spec.numberOfReplicas;
    const path = (replica: Replica): string => `${LONGHORN}/replicas/${replica.metadata.name}`;

    if (building && this.isRebuildStalled) return;
    if (building) await this.api.merge(path(building), { spec: { healthyAt: new Date().toISOString() } });
    else if (isShort && taker && working.length > 0 && (currentNodeID || leaving.length > 0))
      await this.#addReplica(name, taker.metadata.name, '');
    else if (leaving[0] && !isShort) await this.api.remove(path(leaving[0]), leaving[0].metadata.uid);
    // Only a running engine notices that a replica is gone.
    for (const lost of replicas.filter((replica) => currentNodeID && isSound(replica) && !isUp(replica))) {
      await this.api.merge(path(lost), { spec: { failedAt: new Date().toISOString() } });
    }

    const attachedRobustness =
      working.length === 0
        ? 'faulted'
        : working.length < volume.spec.numberOfReplicas
          ? 'degraded'
          : 'healthy';
    const status = {
      currentNodeID,
      state: currentNodeID ? 'attached' : 'detached',
      robustness: currentNodeID ? attachedRobustness : 'unknown',
    };
    if (Object.entries(status).some(([key, value]) => volume.status[key as keyof typeof status] !== value))
      await this.api.merge(`${LONGHORN}/volumes/${name}/status`, { status });
  }

  async #syncNode(node: LonghornNode, kubernetes: Node | undefined): Promise<void> {
    const { name, uid } = node.metadata;
    const reason = !kubernetes ? 'KubernetesNodeGone' : isReady(kubernetes) ? '' : 'KubernetesNodeNotReady';
    const conditions = [
      { type: 'Ready', status: reason ? 'False' : 'True', reason },
      { type: 'Schedulable', status: kubernetes && !kubernetes.spec.unschedulable ? 'True' : 'False' },
    ];
    if (!isDeepStrictEqual(conditions, node.status.conditions))
      return await this.api.merge(`${LONGHORN}/nodes/${name}/status`, { status: { conditions } });
    // It tries to clean up after a Node that has gone, and its own webhook may well say no.
    if (kubernetes || this.#cleanedUp.has(uid)) return;
    this.#cleanedUp.add(uid);
    await this.api.remove(`${LONGHORN}/nodes/${name}`, uid).catch(() => undefined);
  }

  async #syncInstanceManager(
    node: LonghornNode,
    kubernetes: Node,
    pods: Pod[],
    volumes: Volume[],
    replicas: Replica[],
  ): Promise<void> {
    const { api } = this;
    const nodeName = node.metadata.name;
    const name = `instance-manager-${nodeName}`;
    const hasPod = pods.some(({ metadata }) => metadata.name === name);
    const labels = { 'longhorn.io/component': 'instance-manager', 'longhorn.io/node': nodeName };
    if (!kubernetes.spec.unschedulable) {
      if (!isReady(kubernetes) || (hasPod && (await api.get(`${BUDGETS}/${name}`, z.unknown())))) return;
      await create(api, `${LONGHORN}/instancemanagers`, { ...typed('InstanceManager'), metadata: { name } });
      const manager = await api.get(
        `${LONGHORN}/instancemanagers/${name}`,
        z.object({ metadata: objectMeta }),
      );
      await create(api, '/api/v1/namespaces/longhorn-system/pods', {
        metadata: {
          name,
          labels,
          ownerReferences: manager && ownedBy('longhorn.io/v1beta2', 'InstanceManager', manager.metadata),
        },
        spec: { nodeName, containers: [{ name: 'instance-manager', image: 'lab/instance-manager' }] },
      });
      return await create(api, BUDGETS, {
        metadata: { name },
        spec: { minAvailable: 1, selector: { matchLabels: labels } },
      });
    }
    const isHeld = volumes.some(({ metadata, status }) => {
      const sound = replicas.filter(
        (replica) => replica.spec.volumeName === metadata.name && isSound(replica),
      );
      const hasLastRunningReplica =
        status.state === 'attached' &&
        sound.length > 0 &&
        sound.every(({ spec }) => spec.nodeID === nodeName);
      return status.currentNodeID === nodeName || hasLastRunningReplica;
    });
    if (hasPod && !isHeld) await api.send('DELETE', `${BUDGETS}/${name}`).catch(() => undefined);
  }
}
