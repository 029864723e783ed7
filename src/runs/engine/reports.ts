import { type Block, listed } from '../../common/blocks.ts';
import { Failure, messageOf, Refusal, UsageError } from '../../common/errors.ts';
import type { Run, RunState, StepRecord, Trouble } from '../api/record.ts';
import { boardLines, hasActed, isSettled, stepLine } from '../api/status.ts';
import { Cancelled, Stop } from './interruptions.ts';

export function troubleOf(error: unknown, run: Run): Trouble {
  if (error instanceof Cancelled) {
    return { kind: 'cancel', reason: `Cancelled by ${run.cancelledBy?.name}.`, details: [] };
  }
  const { details = [], attachment } = error instanceof Failure ? error.explanation : {};
  const kind = error instanceof Refusal || error instanceof UsageError ? 'refusal' : 'failure';
  return { kind, reason: messageOf(error), details, attachment };
}

/** What has changed, what was put back, and what was never done. */
export function accountOf(run: Run): Block[] {
  if (!run.board) return accountOfSteps(run);
  const troubled = run.phases
    .filter(({ status }) => status !== 'finished' && status !== 'planning')
    .slice(-1);
  return [...boardLines(run, false), ...(troubled.length > 0 ? accountOfSteps({ phases: troubled }) : [])];
}

function accountOfSteps(run: Pick<Run, 'phases'>): Block[] {
  const steps = run.phases.flatMap((phase) => phase.steps).filter((step) => step.effect !== 'read');
  const recovery = run.phases.flatMap((phase) => phase.recovery).filter((step) => step.effect !== 'read');
  if (![...steps, ...recovery].some(hasActed)) return ['Nothing was changed.'];
  const warnings = run.phases.flatMap((phase) => phase.recovery).filter(({ status }) => status === 'warned');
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
    ...warnings.map(stepLine),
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
export function badEnd(run: Run, trouble: Trouble, next: string, standing: Block[] = []): Stop {
  // What was left halfway is not cured by doing it again.
  const again = run.phases.some(({ wasLeft }) => wasLeft) ? [] : [{ heading: 'Next' }, { code: next }];
  const account = run.kind === 'change' ? ['', ...accountOf(run), ...standing, ...again] : [];
  return new Stop(
    endStateAfter(trouble, run),
    { blocks: [trouble.reason, ...trouble.details, ...account], attachment: trouble.attachment },
    { reason: trouble.reason },
  );
}

/** `cause` is what started the recovery, when it is the recovery that has failed. */
export function needsAttention(run: Run, trouble: Trouble, cause?: Trouble): Stop {
  const reason = cause
    ? `${cause.reason}\nPutting things back failed too. ${trouble.reason}`
    : trouble.reason;
  const blocks: Block[] = [
    reason,
    ...trouble.details,
    '',
    ...accountOf(run),
    { heading: 'Next' },
    'The run keeps its locks. Fix the cause, then carry on:',
    { code: `/runs resume ${run.id}` },
    'Or leave things as they are:',
    { code: `/runs cancel ${run.id}` },
  ];
  return new Stop('needs-attention', { blocks, attachment: trouble.attachment }, { reason });
}
