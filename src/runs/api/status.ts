import { UsageError } from '../../common/errors.ts';
import { END_STATES, type Run, type RunState, type StepRecord } from './record.ts';

// What a stored run says about itself.

/** The run's record is damaged, or was written by a newer release. */
export class UnreadableRun extends UsageError {}

/** A scheduled run is routine: it is listed and drawn only if it ends badly. */
export function isQuiet(run: Run): boolean {
  return run.requester.via === 'schedule' && (run.state === 'succeeded' || !hasStopped(run));
}

export function hasEnded(run: Pick<Run, 'state'>): boolean {
  return END_STATES.some((state) => state === run.state);
}

/** Ended, or going nowhere until a person resumes or cancels it. */
export function hasStopped(run: Pick<Run, 'state'>): boolean {
  return hasEnded(run) || run.state === 'needs-attention';
}

/** What a run waits for, if that is a person or its time. */
export function waitOf(
  run: Run,
): 'needs attention' | 'unanswered' | 'asking' | 'paused' | 'held' | 'scheduled' | undefined {
  if (hasStopped(run)) return hasEnded(run) ? undefined : 'needs attention';
  if (run.scheduledFor !== undefined) return 'scheduled';
  if (run.prompt?.kind === 'lapsed') return 'unanswered';
  if (run.prompt && run.prompt.kind !== 'offer') return 'asking';
  if (run.pauseRequest && run.state === 'waiting') return 'paused';
  return run.isHeld ? 'held' : undefined;
}

/** Its state, told finely enough for a list. */
export function standingOf(run: Run): string {
  const standing = waitOf(run) ?? run.state.replace('-', ' ');
  return run.dryRun ? `dry run${run.state === 'succeeded' ? '' : `, ${standing}`}` : standing;
}

/** The machine whose turn it is, in a run that goes through several. */
export function machineInHand({ board = [], phases }: Run): string | undefined {
  const id = phases.at(-1)?.id;
  return board.find(({ phase, undo }) => id && (phase === id || undo === id))?.label;
}

/** The machines of such a run that are as it found them. */
export function machinesLeft({ board = [], phases }: Run): string[] {
  const isChanged = (id?: string): boolean =>
    phases.some((phase) => phase.id === id && (phase.status === 'finished' || phase.wasLeft));
  return board.filter(({ phase, undo }) => !isChanged(phase) || isChanged(undo)).map(({ label }) => label);
}

export function isRecovering(run: Run): boolean {
  return run.phases.some((phase) => phase.status === 'recovering');
}

/** It was asked for as a rollback, or is taking back a machine that it had finished. */
export function isGoingBack({ isRollback = false, board = [], phases }: Run): boolean {
  return isRollback || board.some(({ undo }) => undo !== undefined && undo === phases.at(-1)?.id);
}

/** Past the point of no return, and neither in a wait nor at a question that may be left. */
export function isBoundToFinish({ committed, prompt, phases }: Run): boolean {
  const isWaiting = phases.some(({ steps }) =>
    steps.some((step) => step.canBeLeft && step.status === 'started'),
  );
  return committed && !isWaiting && !prompt?.choices.some(({ id }) => id === 'cancel');
}

export function isSettled(step: StepRecord): boolean {
  return step.status === 'done' || step.status === 'skipped' || step.status === 'warned';
}

export function hasActed(step: StepRecord): boolean {
  return step.effect !== 'read' && step.begunAt !== undefined && step.status !== 'skipped';
}

export function hasChangedAnything(run: Run): boolean {
  return run.phases.some((phase) => phase.steps.some(hasActed));
}

const STEP_MARKS = { pending: '▫️', started: '⏳', done: '✅', skipped: '⏭️', warned: '⚠️', failed: '❌' };

export const STATE_MARKS = {
  queued: '⏳',
  running: '🔵',
  waiting: '🟡',
  'needs-attention': '🚨',
  succeeded: '🟢',
  refused: '⛔',
  failed: '🔴',
  'rolled-back': '↩️',
  cancelled: '⚪',
  expired: '⌛',
} satisfies Record<RunState, string>;

export function isWorthShowing({ status, note }: StepRecord): boolean {
  return status !== 'pending' && (status !== 'skipped' || note !== undefined);
}

export function stepLine({ status, title, note }: StepRecord): string {
  // A failure's note is a sentence of its own.
  const text =
    status === 'done' || !note ? (note ?? title) : `${title}${status === 'failed' ? '.' : ':'} ${note}`;
  return `${STEP_MARKS[status]} ${text}`;
}

/** A line for each machine of a run that goes through several. */
export function boardLines({ board = [], phases }: Run, isGoing: boolean): string[] {
  return board.map(({ label, phase, undo }) => {
    const [done, undone] = [phase, undo].map((id) => phases.find((candidate) => candidate.id === id)?.status);
    const hasChanged = phases.some(({ id, steps }) => id === phase && steps.some(hasActed));
    if (phases.some(({ id, wasLeft }) => wasLeft && (id === phase || id === undo)))
      return `⚠️ ${label}: changed, and left so`;
    if ((done === 'recovered' && hasChanged) || undone === 'finished') return `↩️ ${label}: put back`;
    if (done === undefined || done === 'planning' || done === 'recovered')
      return `▫️ ${label}${isGoing ? '' : ': not touched'}`;
    if (done === 'finished' && (undone === undefined || undone === 'planning' || undone === 'recovered'))
      return `✅ ${label}`;
    return `${isGoing ? '⏳' : '🚨'} ${label}${done === 'running' ? '' : ': going back'}`;
  });
}
