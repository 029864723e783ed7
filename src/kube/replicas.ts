import type { KubeApi } from './api.ts';
import { isLive, workloadOf } from './drain/filters.ts';
import { isTask } from './drain/jobs.ts';
import { faultOf } from './health.ts';
import { vmOf } from './kubevirt/vms.ts';
import { isInstanceManager } from './longhorn/volumes.ts';
import { listDaemonSets } from './nodes.ts';
import { conditionOf, controllerOf, fullName, isTrue, type Node, type Pod } from './objects.ts';
import { runsOn } from './scheduling/selectors.ts';
import { type AnyWorkload, getWorkload } from './workloads.ts';

// How many Ready replicas a workload has. They are counted from pods, so that an operator's count like a Deployment's.

export interface Replicas {
  kind: string;
  /** `namespace/name`. */
  workload: string;
  /** Set for a DaemonSet, of which only the pod on this node counts. */
  node?: string;
  ready: number;
  total: number;
}

export const isServing = (pod: Pod): boolean => isLive(pod) && isTrue(pod, 'Ready');
export const isUnschedulable = (pod: Pod): boolean =>
  isLive(pod) && conditionOf(pod, 'PodScheduled')?.reason === 'Unschedulable';

/** Nothing for a pod that is no replica: a bare or static one, a task, a VM's, or one that Longhorn keeps for its node. */
function kindOf(pod: Pod): string | undefined {
  const kind = controllerOf(pod)?.kind;
  if (kind === 'Node' || kind === 'Pod' || isTask(pod) || vmOf(pod) || isInstanceManager(pod))
    return undefined;
  return kind === 'ReplicaSet' && 'pod-template-hash' in pod.metadata.labels ? 'Deployment' : kind;
}

export const isReplicaOf = ({ kind, workload, node }: Omit<Replicas, 'ready' | 'total'>, pod: Pod): boolean =>
  workload.startsWith(pod.metadata.namespace) &&
  workloadOf(pod) === workload &&
  kindOf(pod) === kind &&
  (!node || pod.spec.nodeName === node);

export function livePodsAmong(pods: readonly Pod[], workload: AnyWorkload): Pod[] {
  const named = { kind: workload.kind, workload: fullName(workload) };
  return pods.filter((pod) => isLive(pod) && isReplicaOf(named, pod));
}

/** The workloads that have a replica on this node. */
export function replicasOn(node: string, pods: readonly Pod[]): Replicas[] {
  const found: Replicas[] = [];
  for (const pod of pods.filter((one) => one.spec.nodeName === node && isLive(one))) {
    const kind = kindOf(pod);
    if (!kind || found.some((known) => isReplicaOf(known, pod))) continue;
    const named = { kind, workload: workloadOf(pod), node: kind === 'DaemonSet' ? node : undefined };
    const own = pods.filter((other) => isLive(other) && isReplicaOf(named, other));
    found.push({ ...named, ready: own.filter(isServing).length, total: own.length });
  }
  return found.sort((a, b) => a.workload.localeCompare(b.workload));
}

/** Not Ready yet, with nothing seen to be wrong, and placed only lately. */
export function isStarting(pod: Pod, since: number): boolean {
  const placedAt = conditionOf(pod, 'PodScheduled')?.lastTransitionTime ?? pod.metadata.creationTimestamp;
  return isLive(pod) && !isServing(pod) && !faultOf(pod) && Date.parse(placedAt ?? '') >= since;
}

export function whyNotReady(pod: Pod): string {
  const where = pod.spec.nodeName ? ` on ${pod.spec.nodeName}` : '';
  const state = pod.status.phase === 'Running' ? 'runs, but is not Ready' : 'has not started';
  return `${fullName(pod)} ${faultOf(pod) ?? state}${where}`;
}

/** What it had before, or fewer if someone has since scaled it down or deleted it. */
export async function stillWanted(api: KubeApi, before: Replicas, node: Node | undefined): Promise<number> {
  const { kind, workload, ready } = before;
  if (kind === 'DaemonSet') {
    const set = (await listDaemonSets(api)).find((candidate) => fullName(candidate) === workload);
    return set && node && runsOn(set, node) ? ready : 0;
  }
  if (kind !== 'Deployment' && kind !== 'StatefulSet') return ready;
  const [namespace = '', name = ''] = workload.split('/');
  const found = await getWorkload(api, { kind, namespace, name });
  return found && !found.metadata.deletionTimestamp ? Math.min(ready, found.spec.replicas) : 0;
}
