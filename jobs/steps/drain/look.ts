import { type SortedPods, sortPods, workloadOf } from '../../../src/kube/drain/filters.ts';
import { vmOf } from '../../../src/kube/kubevirt/vms.ts';
import { listDaemonSets, podsOn } from '../../../src/kube/nodes.ts';
import { conditionOf, type DaemonSet, type Node, type Pod } from '../../../src/kube/objects.ts';
import { ignoresCordon } from '../../../src/kube/scheduling/selectors.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import type { StepContext } from '../../world.ts';
import type { DrainFacts } from './facts.ts';
import { apiFor, type ClusterNode, readPlannedNode } from './node.ts';

/** One look at a node that is to be empty. Its pods are sorted as without `force`. */
export interface NodeLook extends SortedPods {
  node: Node;
  /** Replacements that were put back on the node in spite of its cordon. Evicting them again would never end. */
  returned: Pod[];
  /** With no kubelet, nothing ends an evicted pod, and no VM migrates. */
  beyondReach: Pod[];
  isSilent: boolean;
}

/** The workload of each pod that this phase has asked to leave, by UID. */
export const evictedFrom = (node: string): Memo<Record<string, string>> => ({
  key: `evicted/${node}`,
  isShared: true,
});

export const uidsOf = (pods: Pod[]): string[] => pods.map(({ metadata }) => metadata.uid);

/** Every pod that a restart would take down with the machine, and that a drain can still do something about. */
export const podsLeft = ({ evict, refuse }: SortedPods): Pod[] => [...evict, ...refuse.map(({ pod }) => pod)];

export const isDrained = (look: NodeLook): boolean =>
  look.node.spec.unschedulable && podsLeft(look).length === 0;

export function lookFrom(
  step: StepContext,
  { node, pods, daemonSets }: { node: Node; pods: Pod[]; daemonSets: DaemonSet[] },
  facts?: Pick<DrainFacts, 'isSilent'>,
): NodeLook {
  const evicted = step.recall(evictedFrom(node.metadata.name)) ?? {};
  const isSilent = facts?.isSilent === true || conditionOf(node, 'Ready')?.status === 'Unknown';
  const returned = pods.filter(
    (pod) =>
      ignoresCordon(pod) &&
      !(pod.metadata.uid in evicted) &&
      Object.values(evicted).includes(workloadOf(pod)),
  );
  const beyondReach = pods.filter((pod) => isSilent && (pod.metadata.deletionTimestamp ?? vmOf(pod)));
  const open = pods.filter((pod) => !returned.includes(pod) && !beyondReach.includes(pod));
  return { node, returned, beyondReach, isSilent, ...sortPods(open, { daemonSets, force: false }) };
}

export async function lookAtNode(
  step: StepContext,
  target: ClusterNode,
  facts?: Pick<DrainFacts, 'isSilent'>,
): Promise<NodeLook> {
  const api = apiFor(step, target);
  const [node, pods, daemonSets] = await Promise.all([
    readPlannedNode(step, target),
    podsOn(api, target.name),
    listDaemonSets(api),
  ]);
  return lookFrom(step, { node, pods, daemonSets }, facts);
}
