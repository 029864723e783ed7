import type { Block } from '../common/blocks.ts';
import { capitalise, formatDuration, progressBar, truncate } from '../common/format.ts';
import { SECOND } from '../common/time.ts';
import type { Run, StepRecord } from '../runs/api/record.ts';
import { boardLines, hasStopped, isSettled, machineInHand, STATE_MARKS, waitOf } from '../runs/api/status.ts';
import { escapeText, render } from './markdown.ts';
import { inPlainWords } from './plain-words.ts';

const LONGEST_LINE = 200;
const MOST_ROWS = 8;

export function headingOf(run: Run, state = run.state): Block {
  const where = run.cluster ? ` · ${run.cluster}` : '';
  return { heading: `${STATE_MARKS[state]} ${run.title}${where}${run.dryRun ? ' · dry run' : ''}` };
}

export function describeState(state: Run['state']): string {
  return capitalise(state.replace('-', ' '));
}

const since = (at: number, now: number): string => formatDuration(Math.max(SECOND, now - at));

/** A long board keeps the rows that say something. */
function boardOf(run: Run): string[] {
  const lines = boardLines(run, !hasStopped(run));
  if (lines.length <= MOST_ROWS) return lines;
  const [done, untouched] = ['✅', '▫️'].map((mark) => lines.filter((line) => line.startsWith(mark)));
  return [
    ...(done?.length ? [`✅ ${done.length} done`] : []),
    ...lines.filter((line) => !done?.includes(line) && !untouched?.includes(line)).slice(0, MOST_ROWS),
    ...(untouched?.length ? [`▫️ ${untouched.length} not touched`] : []),
  ];
}

function describeWait(run: Run): Block[] {
  const wait = waitOf(run);
  if (wait === 'unanswered') return ['⏸ Parked: nobody answered'];
  if (wait !== 'asking') return run.activity ? [run.activity] : [];
  const isConfirmation = run.prompt?.choices.some(({ id }) => id.startsWith('confirm'));
  return [`⏸ Waiting for ${isConfirmation ? 'confirmation' : 'a decision'}`];
}

/** Which machine, which step, and for how long. */
function describeWork(run: Run, steps: StepRecord[], now: number): Block[] {
  const step =
    steps.find(({ status }) => status === 'started') ?? steps.find(({ status }) => status === 'pending');
  const machine = machineInHand(run);
  const title = step && (machine && !step.title.includes(machine) ? `${machine}: ${step.title}` : step.title);
  const request = run.state !== 'waiting' && run.pauseRequest;
  return [
    ...(title && run.phases.at(-1)?.status !== 'planning'
      ? [`⏳ ${title}${step.begunAt && !waitOf(run) ? ` · ${since(step.begunAt, now)}` : ''}`]
      : []),
    ...describeWait(run),
    ...(request ? [`${request.by.name} asked it to ${request.action} after this one`] : []),
  ];
}

function describeProgress(run: Run, now: number): Block[] {
  const phase = run.phases.at(-1);
  const steps = (phase?.trouble ? phase.recovery : phase?.steps) ?? [];
  const rowsDone = run.board?.filter((row) =>
    run.phases.some(({ id, status }) => id === row.phase && status === 'finished'),
  );
  const total = run.board?.length ?? steps.length;
  const bar = progressBar((rowsDone ?? steps.filter(isSettled)).length, total);
  return [
    // The card of a run that waits is not redrawn, so its clock would stand still.
    ...(waitOf(run) ? [{ text: 'Started', time: run.createdAt }] : []),
    ...(total > 0 && !waitOf(run) ? [`${bar} · ${since(run.createdAt, now)}`] : []),
    ...boardOf(run),
    ...(phase?.status === 'recovering' ? [`↩️ Putting things back. ${phase.trouble?.reason}`] : []),
    ...describeWork(run, steps, now),
  ];
}

function describeEnd(run: Run, now: number): Block[] {
  const { headline, blocks = [] } = run.report ?? {};
  const [reason] = blocks;
  return [
    `${describeState(run.state)} after ${since(run.createdAt, run.endedAt ?? now)}`,
    ...(typeof reason === 'string' && !reason.endsWith(':') ? [reason] : []),
    ...blocks.filter((block) => typeof block === 'object' && 'quote' in block).slice(0, 1),
    ...(headline ? [`${headline}.`] : []),
    ...boardOf(run),
  ];
}

/** The one message in the channel that stands for a run. */
export function cardFor(run: Run, now: number): string {
  const lines = (hasStopped(run) ? describeEnd(run, now) : describeProgress(run, now)).map((line) =>
    typeof line === 'string' ? truncate(inPlainWords(line), LONGEST_LINE) : line,
  );
  const { content } = render([headingOf(run), ...lines], 1800);
  const origin = run.requester.via === 'terminal' ? ', from a terminal' : '';
  return `${content}\n-# run ${run.id} · ${escapeText(truncate(run.requester.name, 40))}${origin}`;
}
