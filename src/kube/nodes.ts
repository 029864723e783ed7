import { Refusal } from '../common/errors.ts';
import { type Call, hasStatus, type KubeApi } from './api.ts';
import {
  conditionOf,
  type DaemonSet,
  daemonSetSchema,
  isTrue,
  type Node,
  nodeSchema,
  type Pod,
  podSchema,
} from './objects.ts';

/** Written together with a cordon, so that a run, however often it is resumed, lifts only its own. */
const CORDONED_BY = 'slipway/cordoned-by';

export const nodePath = (name: string): string => `/api/v1/nodes/${encodeURIComponent(name)}`;

export function getNode(api: KubeApi, name: string, call?: Call): Promise<Node | undefined> {
  return api.get(nodePath(name), nodeSchema, call);
}

export function listNodes(api: KubeApi, call?: Call): Promise<Node[]> {
  return api.list('/api/v1/nodes', nodeSchema, call);
}

export function podsOn(api: KubeApi, node: string): Promise<Pod[]> {
  return api.list('/api/v1/pods', podSchema, { query: { fieldSelector: `spec.nodeName=${node}` } });
}

export function listPods(api: KubeApi, namespace?: string): Promise<Pod[]> {
  return api.list(namespace ? `/api/v1/namespaces/${namespace}/pods` : '/api/v1/pods', podSchema);
}

export function listDaemonSets(api: KubeApi): Promise<DaemonSet[]> {
  return api.list('/apis/apps/v1/daemonsets', daemonSetSchema);
}

export function isEtcdNode(node: Node): boolean {
  return node.metadata.labels['node-role.kubernetes.io/etcd'] === 'true';
}

export function isControlPlane(node: Node): boolean {
  return 'node-role.kubernetes.io/control-plane' in node.metadata.labels;
}

export function isServer(node: Node): boolean {
  return isControlPlane(node) || isEtcdNode(node);
}

/** A wrong address in the config would turn a change on another machine. Only a Ready Node's boot ID is current. */
export function requireSameBoot(machine: string, bootId: string | undefined, node: Node | undefined): void {
  if (!node || !isTrue(node, 'Ready') || node.status.nodeInfo.bootID === bootId) return;
  throw new Refusal(
    `The machine that the config calls ${machine} is not the Node ${node.metadata.name}: its boot ID differs. Check its address.`,
  );
}

/** Nothing unless the machine's boot ID shows it to be another Node than the config says. */
export function describeOtherNode(
  machine: { name: string; node: string; role: string },
  bootId: string | undefined,
  nodes: Node[],
): { problem: string; fix: string } | undefined {
  const same = nodes.filter(({ status }) => bootId && status.nodeInfo.bootID === bootId);
  const [found] = same;
  if (!found || (machine.role !== 'none' && same.some(({ metadata }) => metadata.name === machine.node)))
    return undefined;
  const { name } = found.metadata;
  return {
    problem: `By its boot ID, ${machine.name} is the Node ${name}, and the config says ${machine.role === 'none' ? 'that it is no Node' : machine.node}`,
    fix: `Check its address. If that is right, a guest needs node: ${name} and role: ${isServer(found) ? 'server' : 'agent'}, and an entry under nodes needs the Node's name.`,
  };
}

/** Whether its status still dates from that boot, or, with no boot ID to go by, from before that time. */
export function isStaleSince(node: Node, { bootId, at }: { bootId?: string; at: number }): boolean {
  return bootId
    ? node.status.nodeInfo.bootID === bootId
    : Date.parse(conditionOf(node, 'Ready')?.lastHeartbeatTime ?? '') < at;
}

export function ipAddressesOf(node: Node | undefined): string[] {
  return node?.status.addresses.flatMap(({ type, address }) => (type.endsWith('IP') ? address : [])) ?? [];
}

export function isWitness(node: Node): boolean {
  return 'node-role.harvesterhci.io/witness' in node.metadata.labels;
}

export function memberNameOf({ metadata: { annotations } }: Node): string | undefined {
  return annotations['etcd.k3s.cattle.io/node-name'] ?? annotations['etcd.rke2.cattle.io/node-name'];
}

/** The run that cordoned it, if a run did. */
export function cordonerOf(node: Node): string | undefined {
  return node.spec.unschedulable ? node.metadata.annotations[CORDONED_BY] : undefined;
}

export interface NodeIdentity {
  name: string;
  uid: string;
}

export function replaced({ name }: NodeIdentity): Refusal {
  return new Refusal(`The Node ${name} has been deleted or replaced since the plan was made.`);
}

/** The UID can't change, so the patch fails on a namesake. */
export async function patchNode(
  api: KubeApi,
  node: NodeIdentity,
  patch: { metadata?: object; spec?: object },
): Promise<void> {
  try {
    await api.merge(nodePath(node.name), { ...patch, metadata: { ...patch.metadata, uid: node.uid } });
  } catch (error) {
    throw hasStatus(error, 404) || (hasStatus(error, 409, 422) && /uid/i.test(error.message))
      ? replaced(node)
      : error;
  }
}

export function cordon(api: KubeApi, node: NodeIdentity, runId: string): Promise<void> {
  return patchNode(api, node, {
    metadata: { annotations: { [CORDONED_BY]: runId } },
    spec: { unschedulable: true },
  });
}

export function uncordon(api: KubeApi, node: NodeIdentity): Promise<void> {
  return patchNode(api, node, {
    metadata: { annotations: { [CORDONED_BY]: null } },
    spec: { unschedulable: null },
  });
}

/** Whether the scheduler blames a cordon for any pod that it can't place. */
export async function arePodsWaitingOnCordon(api: KubeApi): Promise<boolean> {
  const unplaced = await api.list('/api/v1/pods', podSchema, { query: { fieldSelector: 'spec.nodeName=' } });
  return unplaced.some((pod) => conditionOf(pod, 'PodScheduled')?.message?.includes('were unschedulable'));
}
