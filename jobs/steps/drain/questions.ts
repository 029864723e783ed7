import { bullets, listedInFull } from '../../../src/common/blocks.ts';
import { firstFew } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import { readWorkEndedBy, type Work } from '../../../src/kube/drain/jobs.ts';
import { cordonerOf } from '../../../src/kube/nodes.ts';
import { fullName, type Node, type Pod } from '../../../src/kube/objects.ts';
import type { Memo, Question, Retry } from '../../../src/runs/api/index.ts';
import { lossKey, requeueAfter } from '../../../src/runs/api/index.ts';
import type { StepContext } from '../../world.ts';
import type { DrainFacts } from './facts.ts';
import { lookAtNode, type NodeLook, podsLeft, uidsOf } from './look.ts';
import { describeWork, isOrdinary, lossesAmong, podLosses } from './losses.ts';
import { apiFor, type ClusterNode } from './node.ts';

// What a drain asks people.

const WORK_POLL_MS = 3 * SECOND;

/** A cancel lifts only this run's own cordon, and the button must not promise more. */
function cancelChoice(step: StepContext, node: Node): Question['choices'][number] {
  return {
    id: 'cancel',
    label: cordonerOf(node) === step.runId ? 'Cancel and uncordon' : 'Cancel',
    style: 'plain',
  };
}

export interface Stuck {
  /** For each pod: the cause and the remedy. */
  blockers: string[];
  /** Pods that only Slipway's own pacing holds back. */
  paced?: Pod[];
  /** For an admin's button that gives up on the drain. */
  skipLabel?: string;
}

export const stuckKey = (target: ClusterNode, { undoing }: StepContext): string =>
  `stuck-${target.name}${undoing ? '-in-undo' : ''}`;

export async function askAboutStuckDrain(
  step: StepContext,
  target: ClusterNode,
  { blockers, paced = [], skipLabel }: Stuck,
): Promise<never> {
  const look = await lookAtNode(step, target);
  const left = podsLeft(look);
  const isOthersCordon = look.node.spec.unschedulable && cordonerOf(look.node) !== step.runId;
  const canLeave = step.undoing !== undefined || step.isCommitted();
  return await step.ask({
    key: stuckKey(target, step),
    covers: uidsOf(skipLabel ? left : paced),
    blocks: [
      { heading: `The drain of ${target.name} is stuck` },
      ...bullets(blockers, 5),
      ...listedInFull(`"${skipLabel}" takes these pods down with it:`, skipLabel ? left.map(fullName) : []),
      ...(isOthersCordon && !canLeave
        ? [`This run did not cordon ${target.name}, so a cancel leaves it cordoned.`]
        : []),
    ],
    choices: [
      { id: 'wait', label: 'Keep waiting', style: 'primary' },
      ...(paced.length > 0 && !skipLabel
        ? [{ id: 'evict', label: 'Evict them anyway', style: 'danger' } as const]
        : []),
      ...(skipLabel ? [{ id: 'skip', label: skipLabel, style: 'danger', role: 'admin' } as const] : []),
      canLeave ? { id: 'leave', label: 'Leave it', style: 'plain' } : cancelChoice(step, look.node),
    ],
  });
}

async function waitOrEnd(step: StepContext, { node }: NodeLook, work: Work[]): Promise<Retry | undefined> {
  const { name } = node.metadata;
  const covers = uidsOf(work.map(({ pod }) => pod));
  const [key, offerKey] = [`work-${name}`, `work-${name}-${covers[0]}`];
  if ([key, offerKey].some((asked) => step.answerTo(asked, covers) === 'end')) return undefined;
  // The wait may well outlast the answer.
  const awaited: Memo<string[]> = { key: `awaited-work/${name}`, isShared: true };
  if (step.answerTo(key, covers) === 'wait') await step.remember(awaited, covers);
  const them = work.length > 1 ? 'them' : 'it';
  const others: Question['choices'] = [
    { id: 'end', label: `End ${them} now`, style: 'danger' },
    cancelChoice(step, node),
  ];
  const list = listedInFull('An eviction would end this for good:', work.map(describeWork));
  if (covers.every((uid) => step.recall(awaited)?.includes(uid))) {
    const reason = `Waiting for ${firstFew(
      work.map(({ pod }) => fullName(pod)),
      3,
    )} to finish`;
    const blocks = [`The drain of ${name} goes on when its work has finished.`, ...list];
    return requeueAfter(reason, WORK_POLL_MS, { key: offerKey, covers, blocks, choices: others });
  }
  return await step.ask({
    key,
    covers,
    blocks: [{ heading: `Wait for the work on ${name}?` }, ...list, `${name} is cordoned meanwhile.`],
    choices: [{ id: 'wait', label: `Wait for ${them}`, style: 'primary' }, ...others],
  });
}

/**
 * Returns nothing once all that evicting these pods destroys has been agreed to. Pods can arrive at any time after
 * the plan, so it is asked before each round of evictions.
 */
export async function clearLosses(
  step: StepContext,
  target: ClusterNode,
  planned: DrainFacts,
  look: NodeLook,
): Promise<Retry | undefined> {
  const work = await readWorkEndedBy(
    apiFor(step, target),
    look.isSilent ? [] : look.evict.filter(isOrdinary),
  );
  const shown = podLosses(planned, planned.force).map(lossKey);
  const destroys = podLosses(lossesAmong(look, work), planned.force).filter(
    (loss) => !shown.includes(lossKey(loss)),
  );
  if (destroys.length > 0)
    await step.confirm(`new-losses-${target.name}`, {
      blocks: [{ heading: `Pods have come to ${target.name} since the plan` }],
      label: 'Confirm drain',
      destroys,
      boundTo: target.uid,
    });
  return planned.force || work.length === 0 ? undefined : await waitOrEnd(step, look, work);
}
