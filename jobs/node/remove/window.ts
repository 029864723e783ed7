import { bullets } from '../../../src/common/blocks.ts';
import { formatDuration, progressBar } from '../../../src/common/format.ts';
import { MINUTE, SECOND } from '../../../src/common/time.ts';
import type { Finding } from '../../../src/kube/health.ts';
import type { Memo, Question } from '../../../src/runs/api/index.ts';
import { done, requeueAfter, warned } from '../../../src/runs/api/index.ts';
import { clusterOf } from '../../steps/drain/node.ts';
import { findingsIn, readHealth } from '../../steps/gates/health.ts';
import type { Step } from '../../world.ts';
import type { RemovalFacts } from './facts.ts';
import { withoutTiedPods } from './local-data.ts';

interface Window {
  startedAt: number;
  lookedAt: number;
  /** The regressions that people have been told of. */
  told: string[];
}

const memo: Memo<Window> = { key: 'window' };

const LOOKS = 10;
const LONGEST_PAUSE_MS = 30 * SECOND;
/** Time in which nobody looked was not observed. */
const LONGEST_GAP_MS = 5 * MINUTE;

/** What is wrong now, was not before, and is not what the removal itself was meant to do. */
export function regressionsIn(
  findings: Finding[],
  { baseline, target, replicas = [] }: Pick<RemovalFacts, 'baseline' | 'target' | 'replicas'>,
): Finding[] {
  const known = new Set(baseline.map(({ key }) => key));
  const reduced = replicas.filter(({ canMove }) => !canMove).map(({ volume }) => volume);
  return findings.filter(
    ({ key, node, volume = '' }) => !known.has(key) && node !== target.name && !reduced.includes(volume),
  );
}

export function observeStability(facts: RemovalFacts, windowMs: number): Step {
  const length = formatDuration(windowMs);
  const offer: Question = {
    key: 'window',
    covers: [],
    blocks: [`Watching the cluster for ${length}. Any new problem starts the wait again.`],
    choices: [
      { id: 'shorten', label: 'End the wait now', style: 'plain', role: 'admin' },
      { id: 'cancel', label: 'Cancel', style: 'plain' },
    ],
  };
  return {
    id: 'window',
    title: `Watch the cluster for ${length}`,
    effect: 'read',
    async act(step) {
      const now = Date.now();
      const stored = step.recall(memo);
      const { startedAt, told } =
        stored && now - stored.lookedAt < LONGEST_GAP_MS ? stored : { startedAt: now, told: [] as string[] };
      if (step.answerTo('window', []) === 'shorten')
        return warned(`an admin ended the wait after ${formatDuration(now - startedAt)}`);

      const clock = { now, since: startedAt, graceMs: Math.min(2 * MINUTE, windowMs / 2) };
      const regressions = await withoutTiedPods(
        clusterOf(step.world, facts.target).kube,
        regressionsIn(
          findingsIn(await readHealth(step.world, clusterOf(step.world, facts.target), clock)),
          facts,
        ),
        facts.localData,
      );
      if (regressions.length === 0 && now - startedAt >= windowMs) return done(`Stable for ${length}`);

      const news = regressions.filter(({ key }) => !told.includes(key));
      if (news.length > 0)
        await step.say(['🔁 The wait starts again:', ...bullets(news.map(({ text }) => text))].join('\n'));
      await step.remember(memo, {
        startedAt: regressions.length > 0 ? Date.now() : startedAt,
        lookedAt: now,
        told: regressions.map(({ key }) => key),
      });
      const progress = `Stable ${progressBar(Math.floor((LOOKS * (now - startedAt)) / windowMs), LOOKS).split(' ')[0]} ${formatDuration(now - startedAt)} of ${length}`;
      return requeueAfter(
        regressions[0] ? `Waiting for: ${regressions[0].text}` : progress,
        Math.max(SECOND, Math.min(LONGEST_PAUSE_MS, windowMs / LOOKS)),
        offer,
      );
    },
  };
}
