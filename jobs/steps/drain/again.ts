import { firstFew } from '../../../src/common/format.ts';
import { findMachine } from '../../../src/config/inventory.ts';
import { isLive, losesLocalData, workloadOf } from '../../../src/kube/drain/filters.ts';
import { readWorkEndedBy } from '../../../src/kube/drain/jobs.ts';
import { cordon, listPods } from '../../../src/kube/nodes.ts';
import { type DaemonSet, fullName, isTrue, type Node, type Pod } from '../../../src/kube/objects.ts';
import { isServing, replicasOn } from '../../../src/kube/replicas.ts';
import type { Memo, Preparation } from '../../../src/runs/api/index.ts';
import { done, skipped } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import { vmObjection } from './blockers.ts';
import { uncordonNode } from './cordon.ts';
import { drainOf, drainUntilEmpty, isGivenUp } from './evict.ts';
import { observeDrain } from './facts.ts';
import { isDrained, lookAtNode, lookFrom, type NodeLook, podsLeft } from './look.ts';
import { isOrdinary } from './losses.ts';
import { apiFor, type ClusterNode, targetOf } from './node.ts';
import { askAboutStuckDrain } from './questions.ts';
import { evictRound } from './round.ts';

// A node can take pods again between its drain and its going down, and before a rollback. The disruption guard looks.

/** Set once an undo has cordoned it. `isOver` means that its drain has gone as far as it will. */
const undoDrainOf = (node: string): Memo<{ target: ClusterNode; isOver: boolean }> => ({
  key: `undo-drain/${node}`,
  isShared: true,
});

/** A rollback stops for no confirmation, so a pod whose eviction would destroy something unannounced stays where it is. */
async function harmlessAmong(step: StepContext, target: ClusterNode, { evict }: NodeLook): Promise<Pod[]> {
  const api = apiFor(step, target);
  const planned = step.recall(drainOf(target.name));
  const announced = typeof planned === 'object' ? planned.facts.losingData : [];
  const [work, objections] = await Promise.all([
    readWorkEndedBy(api, evict.filter(isOrdinary)),
    Promise.all(evict.map((pod) => vmObjection(api, pod))),
  ]);
  return evict.filter(
    (pod, index) =>
      !objections[index] &&
      !work.some((task) => task.pod === pod) &&
      !(isOrdinary(pod) && losesLocalData(pod) && !announced.includes(workloadOf(pod))),
  );
}

async function drainForUndo(step: StepContext, target: ClusterNode): Promise<undefined> {
  const api = apiFor(step, target);
  await step.remember(undoDrainOf(target.name), { target, isOver: false });
  if (!(await lookAtNode(step, target)).node.spec.unschedulable) await cordon(api, target, step.runId);
  const look = await lookAtNode(step, target);
  if (!isGivenUp(step, target, podsLeft(look))) {
    const options = { force: false, mayUseMaintenance: false, isForRestart: true };
    const [facts, harmless, all] = await Promise.all([
      observeDrain(step.world.cluster(target.cluster), target.name, options),
      harmlessAmong(step, target, look),
      listPods(api),
    ]);
    // A pod that is not Ready serves nobody, and may well be what the rollback is for. Its budget could hold it for good.
    const pods = harmless.filter(isServing);
    const left = await evictRound(step, target, {
      ...facts,
      pods,
      keepUp: replicasOn(target.name, all),
      isSilent: false,
    });
    const blockers = left.filter(({ pod }) => isServing(pod)).map(({ explanation }) => explanation);
    if (blockers.length > 0)
      await askAboutStuckDrain(step, target, { blockers, skipLabel: 'Go back without drain' });
    const staying = podsLeft(look).filter((pod) => isLive(pod) && !pods.includes(pod));
    if (staying.length > 0)
      await step.say(
        `⚠️ These stay on ${target.name}, and go down with it: ${firstFew(staying.map(fullName))}`,
      );
  }
  await step.remember(undoDrainOf(target.name), { target, isOver: true });
  return undefined;
}

/** Nothing if the machine may go down as it is. Pods never leave a Node that is not Ready. */
export function drainAgain(
  step: StepContext,
  name: string,
  { node, pods, daemonSets }: { node?: Node; pods: Pod[]; daemonSets: DaemonSet[] },
): Preparation | undefined {
  if (!node || !isTrue(node, 'Ready')) return undefined;
  const machine = findMachine(step.world.config, name);
  const planned = step.recall(drainOf(machine.node));
  if (planned === 'skipped') return undefined;
  const look = lookFrom(step, { node, pods, daemonSets }, planned?.facts);
  const again = {
    status: 'prepare',
    id: `drain-${machine.node}`,
    title: `Drain ${machine.node} again`,
    note: `Drained ${machine.node} again`,
  } as const;

  if (step.undoing) {
    const { config } = step.world.cluster(machine.cluster);
    const isDue =
      (planned !== undefined || (machine.isGuest && (machine.drain ?? config.drain))) &&
      look.evict.some(isServing) &&
      !step.recall(undoDrainOf(machine.node))?.isOver;
    return isDue
      ? { ...again, act: () => drainForUndo(step, planned?.target ?? targetOf(machine.cluster, node)) }
      : undefined;
  }
  if (!planned || isDrained(look) || isGivenUp(step, planned.target, podsLeft(look))) return undefined;
  return {
    ...again,
    act: () => drainUntilEmpty(step, planned).then((end) => ('status' in end ? end : undefined)),
  };
}

/** For the end of an undo, in which the guard may have cordoned a node that no step did. */
export function liftUndoCordon(node: string): Step {
  return {
    id: 'uncordon-after-undo',
    title: `Uncordon ${node}`,
    effect: 'reversible',
    async guard(step) {
      const target = step.recall(undoDrainOf(node))?.target ?? plannedTarget(step, node);
      return !target || (await uncordonNode(target).isDone?.(step)) ? skipped() : undefined;
    },
    async act(step) {
      const target = step.recall(undoDrainOf(node))?.target ?? plannedTarget(step, node);
      return target ? await uncordonNode(target).act(step) : done();
    },
  };
}

function plannedTarget(step: StepContext, node: string): ClusterNode | undefined {
  const planned = step.recall(drainOf(node));
  return typeof planned === 'object' ? planned.target : undefined;
}
