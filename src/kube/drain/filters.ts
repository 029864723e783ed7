import { controllerOf, type DaemonSet, fullName, type Pod } from '../objects.ts';

// kubectl's rules for `drain --ignore-daemonsets --delete-emptydir-data`, in its order, and one for KubeVirt.
// The plan and the drain both come from here.

export interface DrainRules {
  daemonSets: readonly DaemonSet[];
  /** Evict pods that nothing will recreate. */
  force: boolean;
}

export type Fate = { action: 'evict' } | { action: 'skip' | 'refuse'; reason: string };

export interface SortedPods {
  evict: Pod[];
  skip: { pod: Pod; reason: string }[];
  refuse: { pod: Pod; reason: string }[];
}

type Filter = (pod: Pod, rules: DrainRules) => Fate | undefined;

export function isFinished(pod: Pod): boolean {
  return pod.status.phase === 'Succeeded' || pod.status.phase === 'Failed';
}

export const isLive = (pod: Pod): boolean => !isFinished(pod) && !pod.metadata.deletionTimestamp;

const daemonSetPodsStay: Filter = (pod, { daemonSets, force }) => {
  const owner = controllerOf(pod);
  if (owner?.kind !== 'DaemonSet' || owner.apiVersion !== 'apps/v1' || isFinished(pod)) return undefined;
  if (daemonSets.some((set) => fullName(set) === `${pod.metadata.namespace}/${owner.name}`)) {
    return { action: 'skip', reason: 'it belongs to a DaemonSet' };
  }
  return force ? undefined : { action: 'refuse', reason: 'its DaemonSet is gone' };
};

const mirrorPodsStay: Filter = (pod) =>
  'kubernetes.io/config.mirror' in pod.metadata.annotations
    ? { action: 'skip', reason: 'it is a static pod' }
    : undefined;

/** Evicting one pulls the disk from under a running VM, and KubeVirt prevents that only from 1.6. */
const hotplugPodsStay: Filter = (pod) =>
  pod.metadata.labels['kubevirt.io'] === 'hotplug-disk' && controllerOf(pod)?.kind === 'Pod'
    ? { action: 'skip', reason: "it holds a VM's disk, and goes with the VM's launcher" }
    : undefined;

const unmanagedPodsNeedForce: Filter = (pod, { force }) =>
  controllerOf(pod) || isFinished(pod) || force
    ? undefined
    : { action: 'refuse', reason: 'it has no controller' };

export function fateOf(pod: Pod, rules: DrainRules): Fate {
  for (const filter of [daemonSetPodsStay, mirrorPodsStay, hotplugPodsStay, unmanagedPodsNeedForce]) {
    const fate = filter(pod, rules);
    if (fate) return fate;
  }
  return { action: 'evict' };
}

export function sortPods(pods: readonly Pod[], rules: DrainRules): SortedPods {
  const sorted: SortedPods = { evict: [], skip: [], refuse: [] };
  for (const pod of pods) {
    const fate = fateOf(pod, rules);
    if (fate.action === 'evict') sorted.evict.push(pod);
    else sorted[fate.action].push({ pod, reason: fate.reason });
  }
  return sorted;
}

export function losesLocalData(pod: Pod): boolean {
  return !isFinished(pod) && pod.spec.volumes.some(({ emptyDir }) => emptyDir);
}

/** Names the thing that outlives the pod, so that a plan still stands when one replica replaces another. */
export function workloadOf(pod: Pod): string {
  const owner = controllerOf(pod);
  if (!owner) return fullName(pod);
  const hash = pod.metadata.labels['pod-template-hash'];
  if (hash) return `${pod.metadata.namespace}/${owner.name.replace(`-${hash}`, '')}`;
  const suffix = { ReplicaSet: /-[a-z0-9]{5,10}$/, Job: /-\d{8,}$/ }[owner.kind];
  return `${pod.metadata.namespace}/${suffix ? owner.name.replace(suffix, '') : owner.name}`;
}
