import { bullets } from '../../src/common/blocks.ts';
import { count, progressBar } from '../../src/common/format.ts';
import { sortPods } from '../../src/kube/drain-filters.ts';
import { evictAll } from '../../src/kube/evict.ts';
import {
  arePodsWaitingOnCordon,
  cordon,
  getNode,
  isCordonedBy,
  listDaemonSets,
  type NodeIdentity,
  podsOn,
  replaced,
  uncordon,
} from '../../src/kube/nodes.ts';
import { fullName, type Node } from '../../src/kube/objects.ts';
import { done, type Memo, notYet, type Outcome, skipped, warned } from '../../src/runs/runbook.ts';
import type { Context, Step, StepContext } from '../world.ts';

export interface ClusterNode extends NodeIdentity {
  cluster: string;
}

/** The very Node that the plan named. */
export async function readPlannedNode({ world }: Context, target: ClusterNode): Promise<Node> {
  const node = await getNode(world.cluster(target.cluster).kube, target.name);
  if (node?.metadata.uid !== target.uid) throw replaced(target);
  return node;
}

export function cordonNode(target: ClusterNode): Step {
  return {
    id: 'cordon',
    title: `Cordon ${target.name}`,
    effect: 'reversible',
    isDone: async (step) => (await readPlannedNode(step, target)).spec.unschedulable,
    async act(step) {
      await cordon(step.world.cluster(target.cluster).kube, target, step.runId);
      const isCordoned = (await readPlannedNode(step, target)).spec.unschedulable;
      return isCordoned ? done(`Cordoned ${target.name}`) : notYet(`${target.name} is still schedulable`);
    },
  };
}

const evicted: Memo<string[]> = { key: 'evicted' };

/** Returns what is in the way, or nothing once the node is empty. */
async function drainOnce(step: StepContext, target: ClusterNode): Promise<string[]> {
  const { kube, config } = step.world.cluster(target.cluster);
  await readPlannedNode(step, target);
  const [pods, daemonSets] = await Promise.all([podsOn(kube, target.name), listDaemonSets(kube)]);
  const { evict, refuse } = sortPods(pods, { daemonSets, force: false });
  if (refuse.length > 0) return refuse.map(({ pod, reason }) => `${fullName(pod)} ${reason}`);

  await step.remember(evicted, [
    ...new Set([...(step.recall(evicted) ?? []), ...evict.map((pod) => pod.metadata.uid)]),
  ]);
  const stragglers = await evictAll(kube, {
    node: target.name,
    pods: evict,
    timeoutMs: config.timeouts.drain,
    signal: step.signal,
    onProgress: (gone) => step.progress(`Pods ${progressBar(gone, evict.length)}`),
  });
  return stragglers.map(({ pod, cause }) => `${fullName(pod)}: ${cause}`);
}

export function drainNode(target: ClusterNode): Step {
  return {
    id: 'drain',
    title: `Drain ${target.name}`,
    effect: 'reversible',
    async act(step) {
      if (step.answerTo('stuck') === 'skip') return warned('an admin chose to restart without finishing it');
      const blockers = await drainOnce(step, target);
      if (blockers.length === 0) return done(`Drained ${count(step.recall(evicted)?.length ?? 0, 'pod')}`);
      return await step.ask({
        key: 'stuck',
        blocks: [
          { heading: `The drain of ${target.name} is stuck` },
          ...bullets(blockers, 5),
          'A restart without the drain takes these pods down with the guest.',
        ],
        choices: [
          { id: 'wait', label: 'Keep waiting', style: 'primary' },
          { id: 'skip', label: 'Restart without drain', style: 'danger', role: 'admin' },
          { id: 'cancel', label: 'Cancel and uncordon', style: 'plain' },
        ],
      });
    },
  };
}

async function isOurCordon(step: StepContext, target: ClusterNode): Promise<boolean> {
  const node = await getNode(step.world.cluster(target.cluster).kube, target.name);
  return node?.metadata.uid === target.uid && isCordonedBy(node, step.runId);
}

async function liftCordon(step: StepContext, target: ClusterNode, note: string): Promise<Outcome> {
  await uncordon(step.world.cluster(target.cluster).kube, target);
  return (await isOurCordon(step, target)) ? notYet(`${target.name} is still cordoned`) : done(note);
}

/** Lifts this run's cordon, and nobody else's. */
export function uncordonNode(target: ClusterNode): Step {
  return {
    id: 'uncordon',
    title: `Uncordon ${target.name}`,
    effect: 'reversible',
    isDone: async (step) => !(await isOurCordon(step, target)),
    act: (step) => liftCordon(step, target, `Uncordoned ${target.name}`),
  };
}

/** A workload that fits on no other node could never pass its gate while this one is cordoned. */
export function uncordonForWaitingPods(target: ClusterNode): Step {
  return {
    id: 'uncordon-for-gates',
    title: `Let waiting pods back on ${target.name}`,
    effect: 'reversible',
    async guard(step) {
      const { kube } = step.world.cluster(target.cluster);
      return (await isOurCordon(step, target)) && (await arePodsWaitingOnCordon(kube))
        ? undefined
        : skipped();
    },
    act: (step) => liftCordon(step, target, `Uncordoned ${target.name} early: pods fit nowhere else`),
  };
}
