import { type Budget, budgetObjection } from '../../../src/kube/drain/budgets.ts';
import { workloadOf } from '../../../src/kube/drain/filters.ts';
import { isOfJob } from '../../../src/kube/drain/jobs.ts';
import { vmOf } from '../../../src/kube/kubevirt/vms.ts';
import { fullName, type Pod } from '../../../src/kube/objects.ts';
import { isReplicaOf, isServing, replicasOn } from '../../../src/kube/replicas.ts';
import { type ClusterView, type Obstacle, placementsOf } from '../../../src/kube/scheduling/placement.ts';
import { ignoresCordon } from '../../../src/kube/scheduling/selectors.ts';
import { distinct, isOrdinary } from './losses.ts';

/** Where a node's pods would go. Each list is by workload. */
export interface Moves {
  moving: { workload: string; pods: number; startsOver: boolean }[];
  /** They can run on no other node. `readyMeanwhile` is absent for what has no replicas. */
  stranded: { workload: string; pods: string[]; obstacle: Obstacle; readyMeanwhile?: string }[];
  doubtful: { workload: string; doubt: string }[];
  /** Stranded replicas by workload, counting those of the nodes that leave together with this one. */
  strandedReplicas: Record<string, number>;
  /** A pod, the budget that holds it, and the remedy. */
  blocked: string[];
  /** Their replacements may be put back on the cordoned node. */
  ignoringCordon: string[];
  /** Workloads of three or more replicas that will at some moment have fewer than two Ready. */
  thin: { workload: string; readyMeanwhile: string }[];
  /** Workloads that lack Ready replicas already. */
  unwell: string[];
}

export const NO_MOVES: Moves = {
  moving: [],
  stranded: [],
  doubtful: [],
  strandedReplicas: {},
  blocked: [],
  ignoringCordon: [],
  thin: [],
  unwell: [],
};

function byWorkload<T>(pods: Pod[], describe: (own: [Pod, ...Pod[]], workload: string) => T): T[] {
  return distinct(pods.map(workloadOf)).map((workload) =>
    describe(pods.filter((pod) => workloadOf(pod) === workload) as [Pod, ...Pod[]], workload),
  );
}

/** `recreated` are the pods that need a new place, from all the nodes that are `leaving`. */
export function movesFrom(
  node: string,
  { recreated, leaving }: { recreated: Pod[]; leaving: string[] },
  view: ClusterView,
  budgets: Budget[],
): Moves {
  const placements = placementsOf(recreated, leaving, view);
  const here = recreated.filter(({ spec }) => spec.nodeName === node);
  const that = (fits: string, among = here): Pod[] =>
    among.filter((pod) => placements.get(pod)?.fits === fits);
  const allStranded = that('no', recreated);
  const replicas = replicasOn(node, view.pods);
  const readyMeanwhile = (pod: Pod): string | undefined => {
    const own = replicas.find((candidate) => isReplicaOf(candidate, pod));
    const lost = own && allStranded.filter((other) => isServing(other) && isReplicaOf(own, other));
    return own && `${own.ready - (lost?.length ?? 0)} of ${own.total}`;
  };
  const objectionTo = (pod: Pod): string | undefined => budgetObjection(pod, budgets, allStranded);
  return {
    moving: byWorkload(
      that('yes').filter((pod) => !vmOf(pod)),
      (own, workload) => ({ workload, pods: own.length, startsOver: isOfJob(own[0]) }),
    ),
    stranded: byWorkload(that('no'), (own, workload) => {
      const placement = placements.get(own[0]);
      const obstacle = placement?.fits === 'no' ? placement.obstacle : 'room';
      return { workload, pods: own.map(fullName).sort(), obstacle, readyMeanwhile: readyMeanwhile(own[0]) };
    }),
    doubtful: byWorkload(that('unknown'), ([first], workload) => {
      const placement = placements.get(first);
      return { workload, doubt: placement?.fits === 'unknown' ? placement.doubt : '' };
    }),
    strandedReplicas: Object.fromEntries(byWorkload(allStranded, (own, workload) => [workload, own.length])),
    blocked: byWorkload(
      here.filter((pod) => isOrdinary(pod) && objectionTo(pod)),
      (own) =>
        `${fullName(own[0])}${own.length > 1 ? ` and ${own.length - 1} more` : ''}: ${objectionTo(own[0])}.`,
    ),
    ignoringCordon: distinct(that('yes').filter(ignoresCordon).map(workloadOf)),
    thin: replicas.flatMap((own) => {
      const serving = recreated.filter((pod) => isServing(pod) && isReplicaOf(own, pod));
      // Those that can move go one at a time.
      const lost = Math.min(serving.length, that('no', serving).length + 1);
      const fewest = own.ready - lost;
      return own.total >= 3 && lost > 0 && fewest < 2
        ? { workload: own.workload, readyMeanwhile: `${fewest} of ${own.total}` }
        : [];
    }),
    unwell: replicas
      .filter(({ ready, total }) => ready < total)
      .map(({ workload, ready, total }) => `${workload}: ${ready} of ${total} Ready`),
  };
}
