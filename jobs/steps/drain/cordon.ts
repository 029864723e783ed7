import { arePodsWaitingOnCordon, cordon, cordonerOf, uncordon } from '../../../src/kube/nodes.ts';
import type { Outcome } from '../../../src/runs/api/index.ts';
import { done, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import { apiFor, type ClusterNode, readIfPresent, readPlannedNode } from './node.ts';

export function cordonNode(target: ClusterNode): Step {
  const isCordoned = async (step: StepContext): Promise<boolean> =>
    (await readPlannedNode(step, target)).spec.unschedulable;
  return {
    id: 'cordon',
    title: `Cordon ${target.name}`,
    effect: 'reversible',
    isDone: isCordoned,
    undo: [uncordonNode(target)],
    async act(step) {
      await cordon(apiFor(step, target), target, step.runId);
      return (await isCordoned(step))
        ? done(`Cordoned ${target.name}`)
        : retry(`${target.name} is still schedulable`);
    },
  };
}

type Whose = 'ours' | 'anyone';

async function hasCordon(step: StepContext, target: ClusterNode, whose: Whose): Promise<boolean> {
  const node = await readIfPresent(step, target);
  return node !== undefined && (whose === 'ours' ? cordonerOf(node) === step.runId : node.spec.unschedulable);
}

async function liftCordon(step: StepContext, target: ClusterNode, note: string): Promise<Outcome> {
  await uncordon(apiFor(step, target), target);
  return (await hasCordon(step, target, 'anyone')) ? retry(`${target.name} is still cordoned`) : done(note);
}

/** By default it lifts this run's cordon, and nobody else's. */
export function uncordonNode(target: ClusterNode, whose: Whose = 'ours'): Step {
  return {
    id: 'uncordon',
    title: `Uncordon ${target.name}`,
    effect: 'reversible',
    isDone: async (step) => !(await hasCordon(step, target, whose)),
    act: (step) => liftCordon(step, target, `Uncordoned ${target.name}`),
  };
}

/** For the end of an undo, which leaves alone a cordon that was there before. */
export function mentionOthersCordon(target: ClusterNode): Step {
  return {
    id: 'others-cordon',
    title: `${target.name} stays cordoned`,
    effect: 'read',
    async act(step) {
      const isCordoned = await hasCordon(step, target, 'anyone').catch(() => false);
      return isCordoned ? warned('this run did not cordon it') : skipped();
    },
  };
}

/** A workload that fits on no other node could never pass its gate while this one is cordoned. */
export function uncordonForWaitingPods(target: ClusterNode): Step {
  return {
    id: 'uncordon-for-gates',
    title: `Let waiting pods back on ${target.name}`,
    effect: 'reversible',
    makesSafe: true,
    guard: async (step) =>
      (await hasCordon(step, target, 'ours')) && (await arePodsWaitingOnCordon(apiFor(step, target)))
        ? undefined
        : skipped(),
    act: (step) => liftCordon(step, target, `Uncordoned ${target.name} early: pods fit nowhere else`),
  };
}
