import { progressBar } from '../../../src/common/format.ts';
import { budgetsOver, listBudgets } from '../../../src/kube/drain/budgets.ts';
import { evictAll } from '../../../src/kube/drain/evict.ts';
import { workloadOf } from '../../../src/kube/drain/filters.ts';
import { Pacer } from '../../../src/kube/drain/pacing.ts';
import { listPods, podsOn } from '../../../src/kube/nodes.ts';
import type { Pod } from '../../../src/kube/objects.ts';
import { isReplicaOf, type Replicas, stillWanted } from '../../../src/kube/replicas.ts';
import type { StepContext } from '../../world.ts';
import { explainBlockers, vmObjection } from './blockers.ts';
import { evictedFrom } from './look.ts';
import { apiFor, type ClusterNode } from './node.ts';

export interface Round {
  pods: Pod[];
  /** The workloads to keep up meanwhile, as they were before. */
  keepUp: Replicas[];
  strandedReplicas: Record<string, number>;
  isSilent: boolean;
  timeoutMs: number;
}

/** A workload that has a budget is left to it. */
async function pacerFor(step: StepContext, target: ClusterNode, round: Round): Promise<Pacer | undefined> {
  const api = apiFor(step, target);
  const several = round.keepUp.filter(({ ready, node }) => ready > 1 && !node);
  const budgets = several.length > 0 ? await listBudgets(api) : [];
  const unguarded = several.filter((replicas) =>
    round.pods.some((pod) => isReplicaOf(replicas, pod) && budgetsOver(pod, budgets).length === 0),
  );
  if (unguarded.length === 0) return undefined;
  const paces = unguarded.map(async (replicas) => ({
    ...replicas,
    ready: await stillWanted(api, replicas, undefined),
    stranded: round.strandedReplicas[replicas.workload] ?? 0,
  }));
  return new Pacer(await Promise.all(paces), await listPods(api));
}

/** Evicts these pods, and returns those that are still there when time is up, each with its cause and remedy. */
export async function evictRound(
  step: StepContext,
  target: ClusterNode,
  round: Round,
): Promise<{ pod: Pod; isPaced: boolean; explanation: string }[]> {
  const api = apiFor(step, target);
  const { pods } = round;
  await step.remember(evictedFrom(target.name), {
    ...step.recall(evictedFrom(target.name)),
    ...Object.fromEntries(pods.map((pod) => [pod.metadata.uid, workloadOf(pod)])),
  });
  const stragglers = await evictAll(api, {
    node: target.name,
    pods,
    timeoutMs: round.timeoutMs,
    signal: step.signal,
    pacer: round.isSilent ? undefined : await pacerFor(step, target, round),
    waitForExit: !round.isSilent,
    holdBack: (pod) => vmObjection(api, pod),
    onProgress: (gone, [slowest]) =>
      step.progress(
        `Pods ${progressBar(gone, pods.length)}${slowest ? ` · ${slowest.pod.metadata.name}` : ''}`,
      ),
  });
  const latest = stragglers.length > 0 ? await podsOn(api, target.name) : [];
  const left = stragglers.flatMap(({ pod, cause, state }) =>
    latest
      .filter(({ metadata }) => metadata.uid === pod.metadata.uid)
      .map((now) => ({ pod: now, cause, isPaced: state === 'paced' })),
  );
  const explanations = await explainBlockers(api, left, round.strandedReplicas);
  return left.map(({ pod, isPaced }, index) => ({ pod, isPaced, explanation: explanations[index] ?? '' }));
}
