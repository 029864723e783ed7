import { count } from '../../common/format.ts';
import type { Pod } from '../objects.ts';
import { isReplicaOf, isServing, isUnschedulable, type Replicas, whyNotReady } from '../replicas.ts';
import { isMadeForNode } from '../scheduling/selectors.ts';
import { isLive } from './filters.ts';

export interface Pace extends Replicas {
  /** How many the plan said could run nowhere else. */
  stranded: number;
}

interface Standing {
  /** By UID. */
  serving: Set<string>;
  excused: number;
  /** Why a replacement is not Ready. */
  late?: string;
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
  /** Every waiting pod asks again at every change, so the counting is done once for all. */
  readonly #standings = new Map<Pace, Standing>();

  constructor(
    readonly paces: readonly Pace[],
    pods: readonly Pod[],
  ) {
    this.#pods = pods;
  }

  see(pods: readonly Pod[]): void {
    this.#pods = pods;
    this.#standings.clear();
  }

  /** Why this pod must wait. With no answer, it is taken to be evicted. */
  release(pod: Pod): string | undefined {
    const pace = this.paces.find((candidate) => isReplicaOf(candidate, pod));
    if (!pace || isMadeForNode(pod) || this.#released.has(pod.metadata.uid)) return undefined;
    const { serving, excused, late } = this.#standingOf(pace);
    const isSpare = pace.ready - serving.size - excused < mostAtOnce(pace.ready);
    if (isSpare || !serving.has(pod.metadata.uid)) {
      this.#released.add(pod.metadata.uid);
      serving.delete(pod.metadata.uid);
      return undefined;
    }
    const left = `${pace.workload} is down to ${count(serving.size, 'Ready replica')} of ${pace.ready}`;
    return `it stays for now, since ${left}${late ? `: ${late}` : ''}`;
  }

  #standingOf(pace: Pace): Standing {
    const known = this.#standings.get(pace);
    if (known) return known;
    const own = this.#pods.filter((pod) => isReplicaOf(pace, pod));
    const serving = own.filter(isServing).map(({ metadata }) => metadata.uid);
    const unplaced = own.filter(isUnschedulable).length;
    const late = own.find((pod) => isLive(pod) && !isServing(pod));
    const standing = {
      serving: new Set(serving.filter((uid) => !this.#released.has(uid))),
      excused: pace.stranded > 0 && unplaced > 0 ? Math.max(pace.stranded, unplaced) : 0,
      late: late && whyNotReady(late),
    };
    this.#standings.set(pace, standing);
    return standing;
  }
}
