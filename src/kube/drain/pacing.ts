import { count } from '../../common/format.ts';
import type { Pod } from '../objects.ts';
import { isReplicaOf, isServing, isUnschedulable, type Replicas, whyNotReady } from '../replicas.ts';
import { isMadeForNode } from '../scheduling/selectors.ts';
import { isLive } from './filters.ts';

export interface Pace extends Replicas {
  /** How many the plan said could run nowhere else. */
  stranded: number;
}

/** Two thirds stay Ready. */
export const mostAtOnce = (ready: number): number => Math.max(1, Math.floor(ready / 3));

/**
 * A budget of Slipway's own, for workloads that have none. Without it, replicas that share a node would all go at once.
 */
export class Pacer {
  #pods: readonly Pod[];
  /** The watch lags behind the evictions, so these are counted as gone. */
  readonly #released = new Set<string>();

  constructor(
    readonly paces: readonly Pace[],
    pods: readonly Pod[],
  ) {
    this.#pods = pods;
  }

  see(pods: readonly Pod[]): void {
    this.#pods = pods;
  }

  /** Why this pod must wait. With no answer, it is taken to be evicted. */
  release(pod: Pod): string | undefined {
    const pace = this.paces.find((candidate) => isReplicaOf(candidate, pod));
    if (!pace || isMadeForNode(pod) || this.#released.has(pod.metadata.uid)) return undefined;
    const own = this.#pods.filter((other) => isReplicaOf(pace, other));
    const serving = own.filter((other) => isServing(other) && !this.#released.has(other.metadata.uid));
    const unplaced = own.filter(isUnschedulable).length;
    const excused = pace.stranded > 0 && unplaced > 0 ? Math.max(pace.stranded, unplaced) : 0;
    const isSpare = pace.ready - serving.length - excused < mostAtOnce(pace.ready);
    if (isSpare || !serving.some(({ metadata }) => metadata.uid === pod.metadata.uid)) {
      this.#released.add(pod.metadata.uid);
      return undefined;
    }
    const late = own.find((other) => isLive(other) && !isServing(other));
    const left = `${pace.workload} is down to ${count(serving.length, 'Ready replica')} of ${pace.ready}`;
    return `it stays for now, since ${left}${late ? `: ${whyNotReady(late)}` : ''}`;
  }
}
