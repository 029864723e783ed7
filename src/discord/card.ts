import type { Block } from '../common/blocks.ts';
import { capitalise, formatDuration, progressBar, truncate } from '../common/format.ts';
import type { Run } from '../runs/api/record.ts';
import {
  boardLines,
  hasStopped,
  isSettled,
  isWorthShowing,
  STATE_MARKS,
  stepLine,
} from '../runs/api/status.ts';
import { escapeText, render } from './markdown.ts';

const STEPS_SHOWN = 4;
const LONGEST_LINE = 160;

export function headingOf(run: Run, state = run.state): Block {
  const where = run.cluster ? ` · ${run.cluster}` : '';
  return { heading: `${STATE_MARKS[state]} ${run.title}${where}${run.dryRun ? ' · dry run' : ''}` };
}

export function describeState(state: Run['state']): string {
  return capitalise(state.replace('-', ' '));
}

function statusOf(run: Run): string[] {
  if (hasStopped(run)) return [describeState(run.state)];
  if (run.prompt?.kind === 'lapsed') return ['⏸ Parked: nobody answered'];
  if (run.prompt && run.prompt.kind !== 'offer')
    return [
      `⏸ Waiting for ${run.prompt.choices.some(({ id }) => id === 'confirm') ? 'confirmation' : 'a decision'}`,
    ];
  if (run.pauseRequest && run.state !== 'waiting')
    return [`${run.pauseRequest.by.name} asked it to ${run.pauseRequest.action} after this one`];
  return run.activity ? [run.activity] : [];
}

/** The one message in the channel that stands for a run. */
export function cardFor(run: Run, now: number): string {
  const steps = run.phases.flatMap((phase) => [
    ...(phase.trouble ? phase.steps.filter(({ status }) => status !== 'pending') : phase.steps),
    ...phase.recovery,
  ]);
  const elapsed = formatDuration(Math.max(1000, (run.endedAt ?? now) - run.createdAt));
  const finished = steps.filter((step) => isSettled(step) || step.status === 'failed').length;
  const rowsDone = run.board?.filter(({ phase }) =>
    run.phases.some(({ id, status }) => id === phase && status === 'finished'),
  ).length;
  const bar = progressBar(rowsDone ?? finished, run.board?.length ?? steps.length);
  const lines = [
    steps.length > 0 && !hasStopped(run) ? `${bar} · ${elapsed}` : [],
    boardLines(run, ['queued', 'running', 'waiting'].includes(run.state)),
    steps
      .filter(isWorthShowing)
      .slice(run.board ? -1 : -STEPS_SHOWN)
      .map(stepLine),
    statusOf(run).map((status) => (hasStopped(run) ? `${status} after ${elapsed}` : status)),
  ].flat();
  const { content } = render([headingOf(run), ...lines.map((line) => truncate(line, LONGEST_LINE))], 1800);
  const origin = run.requester.via === 'terminal' ? ', from a terminal' : '';
  return `${content}\n-# run ${run.id} · ${escapeText(truncate(run.requester.name, 40))}${origin}`;
}
