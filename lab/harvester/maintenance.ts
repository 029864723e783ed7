import { SECOND } from '../../src/common/time.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { conditionStatus, hasRole, listNodes, type Node, nodePath, type Pod } from '../cluster/resources.ts';
import { type Instance, listInstances, listVms, pathOf, type Vm } from './kubevirt-api.ts';
import { keyOf, podPath } from './names.ts';
import { savedStrategyOf } from './run-strategy.ts';
import type { Webhook } from './webhooks.ts';

const REQUESTED = 'harvesterhci.io/drain-requested';
const FORCED = 'harvesterhci.io/drain-forced';
const STATUS = 'harvesterhci.io/maintain-status';
export const STRATEGY = 'harvesterhci.io/maintain-mode-strategy';
const STRATEGY_NODE = 'harvesterhci.io/maintain-mode-strategy-node-name';

const ATTEMPT_MS = 240 * SECOND;

/** One run of kubectl's drain. It lists the pods once, and never looks at the request again. */
interface Attempt {
  podUids: string[];
  endsAt: number;
}

const strategyOf = ({ metadata }: Vm): string => metadata.labels[STRATEGY] ?? 'Migrate';

function isDrained({ metadata: { labels, ownerReferences } }: Pod): boolean {
  return (
    labels['kubevirt.io'] !== 'hotplug-disk' &&
    !['csi-attacher', 'csi-provisioner'].includes(labels.app ?? '') &&
    !ownerReferences.some(({ kind }) => kind === 'DaemonSet')
  );
}

function isDrainPossible(node: Node, nodes: Node[]): boolean {
  const management = nodes.filter((other) => hasRole(other, 'control-plane') || hasRole(other, 'etcd'));
  const available = management.filter(({ metadata }) => !(STATUS in metadata.annotations));
  return !management.includes(node) || available.length === 3;
}

/** Harvester's maintenance mode. It gives the reason for a refusal only in its log. */
export class SimulatedMaintenance {
  readonly #attempts = new Map<string, Attempt>();

  constructor(
    private readonly api: KubeApi,
    /** From 1.7, it drops a request that it refuses, and refuses for VMs that can't migrate too. */
    private readonly dropsRefusedRequests: () => boolean,
  ) {}

  /** Whether the other node is Ready makes no difference. */
  readonly webhook: Webhook = {
    name: 'validator.harvesterhci.io',
    rule: { apiGroups: [''], resources: ['nodes'], operations: ['UPDATE'] },
    onlyIf: 'has(object.spec.unschedulable) && !has(oldObject.spec.unschedulable)',
    admit: async ({ name }) => {
      const isAnotherAvailable = (await listNodes(this.api)).some(
        ({ metadata, spec }) =>
          metadata.name !== name && !(STATUS in metadata.annotations) && !spec.unschedulable,
      );
      return isAnotherAvailable
        ? undefined
        : { code: 400, message: "can't enable maintenance mode or cordon on the last available node" };
    },
  };

  async reconcile(nodes: Node[], pods: Pod[]): Promise<void> {
    for (const node of nodes) {
      const { uid, annotations } = node.metadata;
      if (!this.#isDraining(uid, pods)) {
        if (REQUESTED in annotations) await this.#takeRequest(node, nodes, pods);
        else if (annotations[STATUS] === 'running') await this.#complete(node);
      }
      for (const { metadata } of this.#podsLeft(uid, pods).filter((pod) => !pod.metadata.deletionTimestamp)) {
        const body = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name: metadata.name } };
        await this.api.send('POST', `${podPath(metadata)}/eviction`, { body }).catch(() => undefined);
      }
    }
  }

  #podsLeft(nodeUid: string, pods: Pod[]): Pod[] {
    const attempt = this.#attempts.get(nodeUid);
    return attempt && Date.now() < attempt.endsAt
      ? pods.filter(({ metadata }) => attempt.podUids.includes(metadata.uid))
      : [];
  }

  #isDraining(nodeUid: string, pods: Pod[]): boolean {
    return this.#podsLeft(nodeUid, pods).length > 0;
  }

  async #takeRequest(node: Node, nodes: Node[], pods: Pod[]): Promise<void> {
    const { name, uid, annotations } = node.metadata;
    const isForced = FORCED in annotations;
    const instances = await this.#instancesOn(node);
    const pinned = instances.filter((instance) => conditionStatus(instance, 'LiveMigratable') === 'False');
    const isBlocked = this.dropsRefusedRequests() && !isForced && pinned.length > 0;
    if (isBlocked || !isDrainPossible(node, nodes)) {
      if (this.dropsRefusedRequests()) await this.#annotate(node, { [REQUESTED]: null, [FORCED]: null });
      return;
    }

    for (const vm of await listVms(this.api)) {
      const isAmong = (some: Instance[]): boolean => some.map(keyOf).includes(keyOf(vm));
      if (!(isForced ? isAmong(pinned) : isAmong(instances) && strategyOf(vm).startsWith('Shutdown')))
        continue;
      const isMarked = !isForced && strategyOf(vm) !== 'Shutdown';
      await this.api.merge(pathOf('virtualmachines', vm.metadata), {
        metadata: { annotations: isMarked ? { [STRATEGY_NODE]: name } : {} },
        spec: { runStrategy: 'Halted' },
      });
    }
    if (!node.spec.unschedulable)
      return await this.api.merge(nodePath(name), { spec: { unschedulable: true } });
    const podUids = pods
      .filter((pod) => pod.spec.nodeName === name && isDrained(pod))
      .map(({ metadata }) => metadata.uid);
    this.#attempts.set(uid, { podUids, endsAt: Date.now() + ATTEMPT_MS });
    if (podUids.length === 0)
      await this.#annotate(node, { [REQUESTED]: null, [FORCED]: null, [STATUS]: 'running' });
  }

  async #complete(node: Node): Promise<void> {
    if ((await this.#instancesOn(node)).length > 0) return;
    for (const vm of await listVms(this.api)) {
      const isMarked = vm.metadata.annotations[STRATEGY_NODE] === node.metadata.name;
      if (!isMarked || strategyOf(vm) !== 'ShutdownAndRestartAfterEnable') continue;
      await this.api.merge(pathOf('virtualmachines', vm.metadata), {
        metadata: { annotations: { [STRATEGY_NODE]: null } },
        spec: { runStrategy: savedStrategyOf(vm) },
      });
    }
    await this.#annotate(node, { [STATUS]: 'completed' });
  }

  async #instancesOn({ metadata }: Node): Promise<Instance[]> {
    return (await listInstances(this.api)).filter(({ status }) => status.nodeName === metadata.name);
  }

  #annotate({ metadata: { name, resourceVersion } }: Node, annotations: object): Promise<void> {
    return this.api.merge(nodePath(name), { metadata: { resourceVersion, annotations } });
  }
}
