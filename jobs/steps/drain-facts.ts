import { type Block, bullets, listed } from '../../src/common/blocks.ts';
import { count } from '../../src/common/format.ts';
import {
  type DrainRules,
  isFinished,
  losesLocalData,
  sortPods,
  workloadOf,
} from '../../src/kube/drain-filters.ts';
import { fullName, type Pod } from '../../src/kube/objects.ts';

export interface DrainFacts {
  /** Running pods that will be evicted, counted by workload. */
  moving: { workload: string; pods: number }[];
  losingData: string[];
  refused: string[];
}

export function drainFactsOf(pods: Pod[], rules: DrainRules): DrainFacts {
  const { evict, refuse } = sortPods(pods, rules);
  const workloads = evict.filter((pod) => !isFinished(pod)).map(workloadOf);
  const distinct = (names: string[]): string[] => [...new Set(names)].sort();
  return {
    moving: distinct(workloads).map((workload) => ({
      workload,
      pods: workloads.filter((name) => name === workload).length,
    })),
    losingData: distinct(evict.filter(losesLocalData).map(workloadOf)),
    refused: refuse.map(({ pod, reason }) => `${fullName(pod)} ${reason}`).sort(),
  };
}

export function describeDrain({ moving, losingData, refused }: DrainFacts): Block[] {
  const total = moving.reduce((sum, { pods }) => sum + pods, 0);
  return [
    total === 0 ? 'No pod has to move.' : `${count(total, 'pod')} will move:`,
    ...bullets(
      moving.map(({ workload, pods }) => (pods > 1 ? `${workload} ×${pods}` : workload)),
      5,
    ),
    ...listed('⚠️ Their emptyDir data is lost:', losingData),
    ...listed("⚠️ These would be gone for good, so the drain won't start:", refused),
  ];
}
