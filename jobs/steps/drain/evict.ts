import { bullets, listedInFull } from '../../../src/common/blocks.ts';
import { count, progressBar } from '../../../src/common/format.ts';
import { evictAll } from '../../../src/kube/drain/evict.ts';
import { type SortedPods, sortPods } from '../../../src/kube/drain/filters.ts';
import { isUnderWay, listMigrations } from '../../../src/kube/kubevirt/vms.ts';
import { listDaemonSets, podsOn } from '../../../src/kube/nodes.ts';
import type { Pod } from '../../../src/kube/objects.ts';
import { conditionOf, fullName } from '../../../src/kube/objects.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, lossKey, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import { explainBlockers, vmObjection } from './blockers.ts';
import { type DrainFacts, lossesAmong, podLosses } from './facts.ts';
import { apiFor, type ClusterNode, readPlannedNode } from './node.ts';

const evicted: Memo<string[]> = { key: 'evicted' };

export async function podsToDrain(
  step: StepContext,
  target: ClusterNode,
  force: boolean,
): Promise<SortedPods> {
  const api = apiFor(step, target);
  const [pods, daemonSets] = await Promise.all([podsOn(api, target.name), listDaemonSets(api)]);
  return sortPods(pods, { daemonSets, force });
}

/** Every pod that a restart would take down with the machine. */
async function podsLeft(step: StepContext, target: ClusterNode): Promise<Pod[]> {
  return (await podsToDrain(step, target, true)).evict;
}

const uidsOf = (pods: Pod[]): string[] => pods.map(({ metadata }) => metadata.uid);

export async function askAboutStuckDrain(
  step: StepContext,
  target: ClusterNode,
  blockers: string[],
  skipLabel?: string,
): Promise<never> {
  const left = skipLabel ? await podsLeft(step, target) : [];
  return await step.ask({
    key: 'stuck',
    covers: uidsOf(left),
    blocks: [
      { heading: `The drain of ${target.name} is stuck` },
      ...bullets(blockers, 5),
      ...listedInFull(`"${skipLabel}" takes these pods down with the guest:`, left.map(fullName)),
    ],
    choices: [
      { id: 'wait', label: 'Keep waiting', style: 'primary' },
      ...(skipLabel ? [{ id: 'skip', label: skipLabel, style: 'danger', role: 'admin' } as const] : []),
      { id: 'cancel', label: 'Cancel and uncordon', style: 'plain' },
    ],
  });
}

/** Pods can arrive between the plan and the cordon. One that would lose something has to be asked about. */
export function confirmNewLosses(target: ClusterNode, planned: DrainFacts): Step {
  return {
    id: 'check-losses',
    title: `Look for new pods on ${target.name}`,
    effect: 'read',
    async act(step) {
      const shown = podLosses(planned, planned.force).map(lossKey);
      const now = podLosses(lossesAmong(await podsToDrain(step, target, false)), planned.force);
      const destroys = now.filter((loss) => !shown.includes(lossKey(loss)));
      if (destroys.length === 0) return skipped();
      await step.confirm('new-losses', {
        blocks: [{ heading: `Pods have come to ${target.name} since the plan` }],
        label: 'Confirm drain',
        destroys,
        boundTo: target.uid,
      });
      return done('Confirmed for the new pods too');
    },
  };
}

/** Returns what is in the way, or nothing once the node is empty. */
async function drainOnce(
  step: StepContext,
  target: ClusterNode,
  { force, timeoutMs }: DrainFacts,
): Promise<string[]> {
  const api = apiFor(step, target);
  const [node, { evict, refuse }] = await Promise.all([
    readPlannedNode(step, target),
    podsToDrain(step, target, force),
  ]);
  if (refuse.length > 0)
    return refuse.map(
      ({ pod, reason }) =>
        `${fullName(pod)}: ${reason}, so nothing would recreate it. Move or delete it yourself.`,
    );

  await step.remember(evicted, [
    ...new Set([...(step.recall(evicted) ?? []), ...evict.map((pod) => pod.metadata.uid)]),
  ]);
  const stragglers = await evictAll(api, {
    node: target.name,
    pods: evict,
    timeoutMs,
    signal: step.signal,
    waitForExit: conditionOf(node, 'Ready')?.status !== 'Unknown',
    holdBack: (pod) => vmObjection(api, pod),
    onProgress: (gone, [slowest]) =>
      step.progress(
        `Pods ${progressBar(gone, evict.length)}${slowest ? ` · ${slowest.pod.metadata.name}` : ''}`,
      ),
  });
  const latest = stragglers.length > 0 ? await podsOn(api, target.name) : [];
  return await explainBlockers(
    api,
    stragglers.flatMap(({ pod, cause }) =>
      latest.filter(({ metadata }) => metadata.uid === pod.metadata.uid).map((now) => ({ pod: now, cause })),
    ),
  );
}

export function evictPods(target: ClusterNode, facts: DrainFacts, skipLabel?: string): Step {
  return {
    id: 'drain',
    title: `Drain ${target.name}`,
    effect: 'reversible',
    destroys: podLosses(facts, facts.force),
    undo: [listStillMoving(target)],
    async guard(step) {
      const isSkipped =
        step.answerTo('stuck', []) === 'skip' &&
        step.answerTo('stuck', uidsOf(await podsLeft(step, target))) === 'skip';
      if (isSkipped) return warned('an admin chose to go on without finishing it');
      if (!facts.usesMaintenance || step.recall(evicted)) return undefined;
      const { evict, refuse } = await podsToDrain(step, target, facts.force);
      const isEmptiedByHarvester = evict.length + refuse.length === 0;
      return isEmptiedByHarvester ? skipped() : undefined;
    },
    async act(step) {
      const blockers = await drainOnce(step, target, facts);
      if (blockers.length === 0) return done(`Drained ${count(step.recall(evicted)?.length ?? 0, 'pod')}`);
      return await askAboutStuckDrain(step, target, blockers, skipLabel);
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
        ...migrations
          .filter(isUnderWay)
          .map(({ metadata, spec }) => `the VM ${metadata.namespace}/${spec.vmiName}`),
      ];
      return moving.length > 0 ? warned(`\n${bullets(moving, 5).join('\n')}`) : skipped();
    },
  };
}
