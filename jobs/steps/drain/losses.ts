import { isLive, losesLocalData, type SortedPods, workloadOf } from '../../../src/kube/drain/filters.ts';
import type { Work } from '../../../src/kube/drain/jobs.ts';
import { vmOf } from '../../../src/kube/kubevirt/vms.ts';
import { isInstanceManager } from '../../../src/kube/longhorn/volumes.ts';
import { fullName, type Pod } from '../../../src/kube/objects.ts';
import { type Loss, losses } from '../../../src/runs/api/index.ts';
import { type VmFate, vmLabel } from './vm-fates.ts';

/** What evicting a node's pods destroys. */
export interface PodLosses {
  losingData: string[];
  /** Pods that nothing will recreate: deleted with `force`, and refused without. */
  unmanaged: string[];
  /** Tasks that won't be run again: ended with `force`, and asked about without. */
  work: string[];
}

export const distinct = (names: string[]): string[] => [...new Set(names)].sort();

/** Launchers and instance managers always sit behind a budget, which their own controllers lift. */
export const isOrdinary = (pod: Pod): boolean => isLive(pod) && !vmOf(pod) && !isInstanceManager(pod);

export const describeWork = ({ pod, reason }: Work): string => `${fullName(pod)} (${reason})`;

/** Takes a node's pods as they are sorted without `force`. */
export function lossesAmong({ evict, refuse }: SortedPods, work: Work[]): PodLosses {
  return {
    losingData: distinct(
      [...evict.filter(isOrdinary), ...refuse.map(({ pod }) => pod)].filter(losesLocalData).map(workloadOf),
    ),
    unmanaged: distinct(refuse.map(({ pod, reason }) => `${fullName(pod)} (${reason})`)),
    work: distinct(work.map(describeWork)),
  };
}

export function podLosses({ losingData, unmanaged, work }: PodLosses, force: boolean): Loss[] {
  return [
    ...losses('Deleted for good', force ? [...unmanaged, ...work] : []),
    ...losses('emptyDir data is lost', losingData),
  ];
}

const COMEBACKS = {
  'after-drain': 'starts on another node after the drain',
  'at-uncordon': 'starts again at the uncordon',
  'after-reboot': 'starts again after the reboot',
  never: 'stays off',
};

export function vmLosses(stopped: VmFate[]): Loss[] {
  return stopped.map((vm) => ({
    kind: 'These VMs will be shut down',
    name: `${vmLabel(vm)}: ${vm.reason}; it ${COMEBACKS[vm.restarts ?? 'never']}`,
    id: `${vmLabel(vm)} ${vm.uid}`,
  }));
}
