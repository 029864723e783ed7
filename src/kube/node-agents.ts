import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { getNode, podsOn } from './nodes.ts';
import { controllerOf, type DaemonSet, fullName, isTrue, listOf, type Pod } from './objects.ts';

/** A DaemonSet without which a Ready node still can't run workloads. */
export interface Agent {
  kind: 'network' | 'storage';
  /** `namespace/name` of the DaemonSet. */
  daemonSet: string;
  label: string;
}

const NETWORK_AGENTS: Record<string, string> = { cilium: 'Cilium', canal: 'Canal', 'calico-node': 'Calico' };
const CILIUM_TAINT = 'node.cilium.io/agent-not-ready';

export function detectAgents(daemonSets: readonly DaemonSet[]): Agent[] {
  return daemonSets.flatMap((set): Agent[] => {
    const { metadata, spec } = set.spec.template;
    const network = NETWORK_AGENTS[metadata.labels['k8s-app'] ?? ''];
    if (typeof network === 'string') return [{ kind: 'network', daemonSet: fullName(set), label: network }];
    const isCsi = spec.containers.some(({ name, image }) => /driver-registrar/.test(`${name} ${image}`));
    return isCsi ? [{ kind: 'storage', daemonSet: fullName(set), label: set.metadata.name }] : [];
  });
}

export function podOfAgent(pods: readonly Pod[], agent: Agent): Pod | undefined {
  return pods.find((pod) => {
    const owner = controllerOf(pod);
    const isOwned =
      owner?.kind === 'DaemonSet' && `${pod.metadata.namespace}/${owner.name}` === agent.daemonSet;
    return isOwned && !pod.metadata.deletionTimestamp;
  });
}

export function containerIdsOf(pods: readonly Pod[]): string[] {
  return pods.flatMap((pod) => pod.status.containerStatuses.flatMap(({ containerID }) => containerID ?? []));
}

/** How to tell a status from before a restart. Container IDs need no clocks, so they are preferred. */
export type Staleness = { containerIds: string[] } | { before: number };

export function isStale(pod: Pod, staleness: Staleness): boolean {
  return pod.status.containerStatuses.some(({ containerID = '', state }) =>
    'containerIds' in staleness
      ? staleness.containerIds.includes(containerID)
      : Date.parse(state.running?.startedAt ?? '') < staleness.before,
  );
}

/** What is wrong with the agent on this node, if anything. */
export async function agentProblem(
  api: KubeApi,
  node: string,
  agent: Agent,
  staleness?: Staleness,
): Promise<string | undefined> {
  const pod = podOfAgent(await podsOn(api, node), agent);
  if (!pod) return `${agent.label} has no pod on ${node}`;
  if (!isTrue(pod, 'Ready')) return `${fullName(pod)} is not Ready`;
  if (staleness && isStale(pod, staleness))
    return `${fullName(pod)} still shows its status from before the restart`;
  if (agent.kind === 'network') {
    const taints = (await getNode(api, node))?.spec.taints ?? [];
    return taints.some(({ key }) => key === CILIUM_TAINT)
      ? `${node} still has the taint ${CILIUM_TAINT}`
      : undefined;
  }
  return (await csiDriversOn(api, node)).length > 0 ? undefined : `no CSI driver has registered on ${node}`;
}

async function csiDriversOn(api: KubeApi, node: string): Promise<string[]> {
  const schema = z.object({ spec: z.object({ drivers: listOf(z.object({ name: z.string() })) }) });
  const csiNode = await api.get(`/apis/storage.k8s.io/v1/csinodes/${node}`, schema);
  return csiNode?.spec.drivers.map(({ name }) => name) ?? [];
}
