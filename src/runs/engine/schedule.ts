import type { Block } from '../../common/blocks.ts';
import { formatClockTime, formatDateTime } from '../../common/clock-time.ts';
import { Refusal } from '../../common/errors.ts';
import { nextWindow } from '../../policy/windows.ts';
import type { Run } from '../api/record.ts';
import { hasActed, hasChangedAnything } from '../api/status.ts';
import { cancelChoice, type Timing } from './approvals.ts';
import type { Execution } from './execution.ts';
import { Park } from './interruptions.ts';
import { closePrompt, expireAnswers, openPrompt } from './transitions.ts';

// When a run may work: from the time that its command named, and within the maintenance windows of all that it touches.

const SLEEPING = 'schedule';

function isExempt<W>(
  { claim: { run }, ignoresWindows }: Execution<W>,
  isRepair: boolean | undefined,
): boolean {
  return Boolean(ignoresWindows || isRepair || run.isRollback || run.overridesWindows);
}

/** Nothing if a confirmation starts it at once. */
export function timingOf<W>(
  execution: Execution<W>,
  clusters: string[],
  isRepair?: boolean,
): Timing | undefined {
  const { run } = execution.claim;
  if (hasChangedAnything(run)) return undefined;
  const { policy } = execution.enforcer;
  const [now, zone] = [Date.now(), policy.timeZoneOf(run.cluster)];
  const asked = run.at !== undefined && run.at > now ? run.at : undefined;
  const told = (text: string, time: number): Block => ({
    text: `${text} ${formatDateTime(time, zone)},`,
    time,
  });
  const label = asked ? `Confirm for ${formatClockTime(asked, zone)}` : 'Confirm now';
  const opens = nextWindow(isExempt(execution, isRepair) ? [] : policy.calendarsOf(clusters), asked ?? now);
  if (opens === now) return undefined;
  if (asked && opens === asked)
    return { blocks: [told('🕑 It starts on', asked)], choices: [{ id: 'confirm', label, startAt: asked }] };
  return {
    blocks: [
      `🕑 ${asked ? formatDateTime(asked, zone) : 'This'} is outside the maintenance window.`,
      opens ? told('The next opens on', opens) : 'The clusters that it touches have no window in common.',
    ],
    choices: [
      ...(opens ? [{ id: 'confirm', label: 'Confirm for the next window', startAt: opens }] : []),
      { id: 'confirm-now', label, role: 'admin', startAt: asked, overridesWindows: true },
    ],
  };
}

/** The run is confirmed, and has no work in hand: it has yet to begin, or is between two machines. */
export function isAtRestBefore(run: Run, phaseId: string): boolean {
  const isConfirmed = Object.values(run.answers).some(({ confirms }) => confirms === 'plan');
  const isNextMachine =
    run.board?.some(({ phase }) => phase === phaseId) &&
    !run.phases.some(({ id, steps }) => id === phaseId && steps.some(hasActed));
  return isConfirmed && (isNextMachine || !hasChangedAnything(run));
}

/** Outside a window, the run gives up its locks, so that a repair needn't queue behind it for days. */
export async function heedWindow<W>(execution: Execution<W>, phaseId: string): Promise<void> {
  const { claim, enforcer } = execution;
  const isRepair = claim.run.phases.find(({ needsConfirmation }) => needsConfirmation)?.isRepair;
  if (isExempt(execution, isRepair) || !isAtRestBefore(claim.run, phaseId)) return;
  const now = Date.now();
  const opens = nextWindow(enforcer.policy.calendarsOf(claim.run.scope.clusters), now);
  if (opens === now) return;
  if (!opens)
    throw new Refusal('The maintenance window has closed, and the clusters have no other in common.');
  await claim.write((run, effects) => {
    effects.releaseLocks();
    closePrompt(run, effects, 'No longer needed');
    effects.emit({ type: 'line', text: '🕑 The maintenance window has closed' });
    Object.assign(run, { scheduledFor: opens, state: 'queued', queuedBehind: undefined });
    // What it has seen will be stale by then.
    for (const phase of run.phases) if (phase.id === phaseId) phase.status = 'planning';
  });
  throw new Park(0);
}

async function sleepUntil<W>({ claim, enforcer: { policy } }: Execution<W>, time: number): Promise<never> {
  const when = formatDateTime(time, policy.timeZoneOf(claim.run.cluster));
  const role = policy.calendarsOf(claim.run.scope.clusters).length > 0 ? 'admin' : claim.run.role;
  await claim.write((run, effects) => {
    if (run.prompt || run.answers[SLEEPING] || run.cancelledBy) return;
    const hasBegun = run.board !== undefined;
    run.activity = `🕑 ${hasBegun ? 'Parked until' : 'Scheduled for'} ${when}`;
    openPrompt(run, effects, {
      kind: 'offer',
      key: SLEEPING,
      digest: '',
      blocks: [
        { heading: run.activity },
        { text: `It ${hasBegun ? 'goes on' : 'starts'}`, time },
        'Until then it holds no lock. It will look again, and ask if the plan has changed.',
      ],
      choices: [
        { id: 'now', label: hasBegun ? 'Go on now' : 'Start now', style: 'plain', role },
        ...cancelChoice(run),
      ],
    });
  });
  throw new Park(claim.run.prompt ? time - Date.now() : 0);
}

/** Parks a scheduled run until its time. One that Slipway was down for, and that has no open window either, asks again. */
export async function awaitSchedule<W>(execution: Execution<W>, confirmWithinMs: number): Promise<void> {
  const { claim, enforcer } = execution;
  const { scheduledFor, cancelledBy, answers, scope } = claim.run;
  if (scheduledFor === undefined) return;
  const [now, isEarly] = [Date.now(), SLEEPING in answers];
  if (now < scheduledFor && !isEarly && !cancelledBy) await sleepUntil(execution, scheduledFor);
  const calendars = enforcer.policy.calendarsOf(scope.clusters);
  const isOnTime =
    now - scheduledFor < confirmWithinMs || (calendars.length > 0 && nextWindow(calendars, now) === now);
  await claim.write((run, effects) => {
    closePrompt(run, effects, 'Its time has come');
    delete run.scheduledFor;
    delete run.activity;
    delete run.answers[SLEEPING];
    if (isEarly) Object.assign(run, { overridesWindows: true, at: undefined });
    run.workedAt = now;
    for (const answer of Object.values(run.answers)) if (answer.confirms === 'plan') answer.dueAt = now;
    if (!isOnTime) expireAnswers(run);
  });
}
