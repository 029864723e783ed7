import { type Block, button, listed } from '../../common/blocks.ts';
import { Failure, messageOf, Refusal, UsageError } from '../../common/errors.ts';
import { correctionsOf } from '../../common/names.ts';
import type { PhaseRecord, Run, RunState, StepRecord, Trouble } from '../api/record.ts';
import { boardLines, hasActed, isSettled, stepLine } from '../api/status.ts';
import { Cancelled, Stop } from './interruptions.ts';

export function troubleOf(error: unknown, run: Run): Trouble {
  if (error instanceof Cancelled) {
    return { kind: 'cancel', reason: `Cancelled by ${run.cancelledBy?.name}.`, details: [] };
  }
  const { details = [], attachment, away } = error instanceof Failure ? error.explanation : {};
  const kind = error instanceof Refusal || error instanceof UsageError ? 'refusal' : 'failure';
  const corrections = correctionsOf(run.command, error);
  return { kind, reason: messageOf(error), details: [...details, ...corrections], attachment, away };
}

/** What has changed, what was put back, and what was never done. */
export function accountOf(run: Run, { foldsSteps = false } = {}): Block[] {
  const troubled = run.phases.filter(({ status }) => status !== 'finished' && status !== 'planning');
  const phases = run.board ? troubled.slice(-1) : run.phases;
  const warnings = phases.flatMap(({ recovery }) => recovery).filter(({ status }) => status === 'warned');
  const steps = run.board && phases.length === 0 ? [] : accountOfSteps(phases);
  return [
    ...warnings.map(stepLine),
    ...boardLines(run, false),
    ...(foldsSteps ? [{ details: steps }] : steps),
  ];
}

function accountOfSteps(phases: PhaseRecord[]): Block[] {
  const steps = phases.flatMap((phase) => phase.steps).filter((step) => step.effect !== 'read');
  const recovery = phases.flatMap((phase) => phase.recovery).filter((step) => step.effect !== 'read');
  if (![...steps, ...recovery].some(hasActed)) return ['Nothing was changed.'];
  const finished = (all: StepRecord[]): string[] =>
    all
      .filter((step) => hasActed(step) && isSettled(step))
      .map((step) => (step.status === 'done' && step.note) || step.title);
  const unfinished = (acted: boolean): string[] =>
    [...steps, ...recovery]
      .filter((step) => !isSettled(step) && hasActed(step) === acted)
      .map(({ title }) => title);
  return [
    ...listed({ heading: 'Done' }, finished(steps), 8),
    ...listed({ heading: 'Begun, not finished' }, unfinished(true), 8),
    ...listed({ heading: 'Put back' }, finished(recovery), 8),
    ...listed({ heading: 'Not done' }, [...new Set(unfinished(false))].filter(notPutBack(recovery)), 8),
  ];
}

function notPutBack(recovery: StepRecord[]): (title: string) => boolean {
  return (title) => !recovery.some((step) => step.title === title && isSettled(step));
}

function endStateAfter(trouble: Trouble, { phases, board = [] }: Run): RunState {
  if (trouble.kind === 'cancel') return 'cancelled';
  const isFinished = (id?: string): boolean =>
    phases.some((phase) => phase.id === id && phase.status === 'finished');
  if (board.some(({ phase, undo }) => isFinished(phase) && !isFinished(undo))) return 'failed';
  if (phases.some((phase) => phase.recovery.some(hasActed))) return 'rolled-back';
  return trouble.kind === 'refusal' && !board.some(({ phase }) => isFinished(phase)) ? 'refused' : 'failed';
}

/** `standing` is what the runbook has to say of the phases that stay. */
export function badEnd(run: Run, trouble: Trouble, standing: Block[], next: Block[]): Stop {
  const { headline, reason, details, attachment } = trouble;
  const account = run.kind === 'change' ? accountOf(run, { foldsSteps: headline !== undefined }) : [];
  const blocks = [reason, ...details, ...standing, ...account, ...next];
  return new Stop(endStateAfter(trouble, run), { headline, blocks, attachment }, { reason });
}

/** `cause` is what started the recovery, when it is the recovery that has failed. */
export function needsAttention(run: Run, trouble: Trouble, cause?: Trouble): Stop {
  const reason = cause
    ? `${cause.reason}\nPutting things back failed too. ${trouble.reason}`
    : trouble.reason;
  const blocks: Block[] = [
    reason,
    ...trouble.details,
    'The run keeps its locks. Fix the cause and resume it, or leave things as they are.',
    ...accountOf(run),
    button('Resume', `/runs resume ${run.id}`),
    button('Leave it as it is', `/runs cancel ${run.id}`),
  ];
  return new Stop('needs-attention', { blocks, attachment: trouble.attachment }, { reason });
}
