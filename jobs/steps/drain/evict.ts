import { bullets } from '../../../src/common/blocks.ts';
import { Failure } from '../../../src/common/errors.ts';
import { count, firstFew } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import { isUnderWay, listMigrations, movedBy } from '../../../src/kube/kubevirt/vms.ts';
import { cordon, podsOn } from '../../../src/kube/nodes.ts';
import { fullName, type Pod } from '../../../src/kube/objects.ts';
import { isReplicaOf } from '../../../src/kube/replicas.ts';
import type { Memo, Outcome, Retry } from '../../../src/runs/api/index.ts';
import { done, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import { recordLatecomers, replicasBefore } from '../workloads/record.ts';
import type { DrainFacts } from './facts.ts';
import { evictedFrom, isDrained, lookAtNode, type NodeLook, podsLeft, uidsOf } from './look.ts';
import { podLosses } from './losses.ts';
import { apiFor, type ClusterNode } from './node.ts';
import { askAboutStuckDrain, clearLosses, stuckKey } from './questions.ts';
import { evictRound } from './round.ts';

export interface Drain {
  target: ClusterNode;
  facts: DrainFacts;
  /** For an admin's button that gives up on a stuck drain. */
  skipLabel?: string;
}

/** Noted once a node is drained, so that the disruption guard can see that it still is. */
export const drainOf = (node: string): Memo<Drain | 'skipped'> => ({ key: `drain/${node}`, isShared: true });

const SHORTEST_ROUND_MS = 2 * SECOND;

/** Whether an admin has chosen to go on with all the pods that are left. */
export function isGivenUp(step: StepContext, target: ClusterNode, left: Pod[]): boolean {
  const answer = step.answerTo(stuckKey(target, step), []);
  if (answer === 'leave')
    throw new Failure(`The drain of ${target.name} was left stuck, so nothing more was tried.`);
  return answer === 'skip' && step.answerTo(stuckKey(target, step), uidsOf(left)) === 'skip';
}

/** Returns once one look shows the node cordoned and empty. With `only`, the other pods are left for later. */
export async function drainUntilEmpty(
  step: StepContext,
  { target, facts, skipLabel }: Drain,
  only: (pod: Pod, look: NodeLook) => boolean = () => true,
): Promise<NodeLook | Retry> {
  const deadline = Date.now() + facts.timeoutMs;
  for (;;) {
    const look = await lookAtNode(step, target, facts);
    const pods = podsLeft(look).filter((pod) => only(pod, look));
    if (!look.node.spec.unschedulable) {
      await cordon(apiFor(step, target), target, step.runId);
      await step.say(`⚠️ Someone had uncordoned ${target.name}, so it is cordoned again`);
    } else if (pods.length === 0) return look;
    else {
      const wait = await clearLosses(step, target, facts, look);
      if (wait) return wait;
      const refused = (facts.force ? [] : look.refuse).map(
        ({ pod, reason }) =>
          `${fullName(pod)}: ${reason}, so nothing would recreate it. Move or delete it yourself.`,
      );
      if (refused.length > 0) return await askAboutStuckDrain(step, target, { blockers: refused, skipLabel });
      const keepUp = (await recordLatecomers(step, target, pods)).filter((replicas) => {
        const own = pods.filter((pod) => isReplicaOf(replicas, pod));
        return step.answerTo(stuckKey(target, step), uidsOf(own)) !== 'evict';
      });
      const timeoutMs = Math.max(SHORTEST_ROUND_MS, deadline - Date.now());
      const left = await evictRound(step, target, {
        ...facts,
        pods,
        keepUp,
        isSilent: look.isSilent,
        timeoutMs,
      });
      if (left.length > 0)
        return await askAboutStuckDrain(step, target, {
          blockers: left.map(({ explanation }) => explanation),
          paced: left.filter(({ isPaced }) => isPaced).map(({ pod }) => pod),
          skipLabel,
        });
    }
    if (Date.now() > deadline + facts.timeoutMs)
      return await askAboutStuckDrain(step, target, {
        blockers: ['Pods keep coming to it, or something keeps lifting its cordon.'],
        skipLabel,
      });
  }
}

/** Asks about whatever the plan didn't name before any VM is stopped or Harvester is called on. */
export function confirmNewLosses({ target, facts }: Drain): Step {
  return {
    id: 'check-losses',
    title: `Look for new pods on ${target.name}`,
    effect: 'read',
    act: async (step) =>
      (await clearLosses(step, target, facts, await lookAtNode(step, target, facts))) ?? skipped(),
  };
}

/** Harvester's own drain evicts all at once, so replicas that share the node leave before it begins. */
export function moveSharedReplicas(drain: Drain): Step {
  const { target, facts } = drain;
  const isShared = (step: StepContext, pod: Pod, { evict }: NodeLook): boolean => {
    const replicas = step.recall(replicasBefore(target.name))?.find((one) => isReplicaOf(one, pod));
    return replicas !== undefined && evict.filter((other) => isReplicaOf(replicas, other)).length > 1;
  };
  return {
    id: 'move-replicas',
    title: `Move replicas that share ${target.name}`,
    effect: 'reversible',
    undo: [listStillMoving(target)],
    async guard(step) {
      const look = await lookAtNode(step, target, facts);
      return step.hasBegun() || look.evict.some((pod) => isShared(step, pod, look)) ? undefined : skipped();
    },
    async act(step) {
      const end = await drainUntilEmpty(step, drain, (pod, look) => isShared(step, pod, look));
      return 'status' in end ? end : done(`Moved the replicas that shared ${target.name}`);
    },
  };
}

function describeDrained(step: StepContext, { node, returned, beyondReach }: NodeLook): Outcome {
  const evicted = Object.keys(step.recall(evictedFrom(node.metadata.name)) ?? {}).length;
  if (beyondReach.length > 0)
    return warned(`${count(evicted, 'pod')} evicted, but its kubelet is silent, so none has gone`);
  return returned.length > 0
    ? warned(
        `${count(evicted, 'pod')} left, but ${firstFew(returned.map(fullName), 3)} came back in spite of the cordon`,
      )
    : done(`Drained ${count(evicted, 'pod')}`);
}

export function evictPods(drain: Drain): Step {
  const { target, facts } = drain;
  return {
    id: 'drain',
    title: `Drain ${target.name}`,
    effect: 'reversible',
    destroys: podLosses(facts, facts.force),
    undo: [listStillMoving(target)],
    async guard(step) {
      const look = await lookAtNode(step, target, facts);
      const isSkipped = isGivenUp(step, target, podsLeft(look));
      await step.remember(drainOf(target.name), isSkipped ? 'skipped' : drain);
      if (isSkipped) return warned('an admin chose to go on without finishing it');
      const isEmptiedByHarvester = facts.usesMaintenance && !step.hasBegun() && isDrained(look);
      return isEmptiedByHarvester ? skipped() : undefined;
    },
    async act(step) {
      const end = await drainUntilEmpty(step, drain);
      return 'status' in end ? end : describeDrained(step, end);
    },
  };
}

/** The pods that the last look found on a node that was drained as far as it can be. */
export const stillOnNode: Memo<string[]> = { key: 'still-on-node' };

/** For a run that ends with the node drained: others may have acted while it waited for the workloads. */
export function keepDrained(drain: Drain): Step {
  const { target, facts } = drain;
  const note = (step: StepContext, { returned, beyondReach }: NodeLook): Promise<void> =>
    step.remember(stillOnNode, [...returned, ...beyondReach].map(fullName));
  return {
    id: 'drain-again',
    title: `See that ${target.name} stays empty`,
    effect: 'reversible',
    async guard(step) {
      const look = await lookAtNode(step, target, facts);
      await note(step, look);
      return isDrained(look) && !step.hasBegun() ? skipped() : undefined;
    },
    async act(step) {
      const end = await drainUntilEmpty(step, drain);
      return 'status' in end ? end : note(step, end).then(() => done(`Drained ${target.name} again`));
    },
  };
}

/** An eviction can't be called back, so a cancel says what is still on its way. */
export function listStillMoving(target: ClusterNode): Step {
  return {
    id: 'still-moving',
    title: 'Still moving',
    effect: 'read',
    async act(step) {
      const api = apiFor(step, target);
      const [pods, migrations] = await Promise.all([podsOn(api, target.name), listMigrations(api)]);
      const moving = [
        ...pods.filter(({ metadata }) => metadata.deletionTimestamp).map(fullName),
        ...migrations.filter(isUnderWay).map((one) => `the VM ${movedBy(one)}`),
      ];
      return moving.length > 0 ? warned(`\n${bullets(moving, 5).join('\n')}`) : skipped();
    },
  };
}
