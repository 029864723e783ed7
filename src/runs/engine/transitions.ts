import { button, plainText } from '../../common/blocks.ts';
import { UsageError } from '../../common/errors.ts';
import { truncate } from '../../common/format.ts';
import { normalise } from '../../common/names.ts';
import { AccessDenied, type Actor, requireRole, requireRoleOnAll } from '../../policy/roles.ts';
import { isSecondPerson } from '../../policy/two-person.ts';
import type { Choice, Prompt, Report, Run, RunState } from '../api/record.ts';
import { hasActed, hasEnded, hasStopped, isBoundToFinish, isRecovering } from '../api/status.ts';
import type { Effects } from '../store/store.ts';

// The rules by which a run's record changes. Each is pure, and runs inside one atomic store update.

export function isBlocking({ kind }: Pick<Prompt, 'kind'>): boolean {
  return kind !== 'take-over' && kind !== 'offer';
}

export function openPrompt(run: Run, effects: Effects, prompt: Omit<Prompt, 'number'>): void {
  closePrompt(run, effects, 'No longer needed');
  run.promptCount += 1;
  run.prompt = { ...prompt, number: run.promptCount };
  if (isBlocking(prompt)) {
    run.state = 'waiting';
    delete run.activity;
  }
  delete run.answers[prompt.key];
  effects.emit({ type: 'prompt', prompt: run.prompt });
  effects.audit({ type: 'question', text: plainText(prompt.blocks), identities: prompt.boundTo });
}

export function closePrompt(run: Run, effects: Effects, text: string): void {
  if (!run.prompt) return;
  effects.emit({ type: 'prompt-closed', number: run.prompt.number, text });
  delete run.prompt;
}

export function stop(run: Run, effects: Effects, state: RunState, report: Report): void {
  closePrompt(run, effects, 'No longer needed');
  run.state = state;
  run.report = report;
  if (hasEnded(run)) run.endedAt = Date.now();
  delete run.owner;
  delete run.activity;
  delete run.queuedBehind;
  delete run.scheduledFor;
  effects.emit({ type: 'stop', state, report });
  // A read's answer is no event in the cluster's history.
  effects.audit({
    type: 'outcome',
    text: state,
    details: run.kind === 'change' || state !== 'succeeded' ? plainText(report.blocks) : undefined,
  });
}

export interface Click {
  prompt: number;
  choice: string;
  actor: Actor;
  typed?: string;
}

/** The choice behind a button, if the button is still live and this person may press it. */
export function pressable(run: Run, click: Click, now: number): { prompt: Prompt; choice: Choice } {
  requireRole(click.actor, 'viewer', 'This button', run.cluster);
  const { prompt } = run;
  const choice = prompt?.choices.find(({ id }) => id === click.choice);
  if (!prompt || !choice || prompt.number !== click.prompt) {
    throw new UsageError('That button has been used or has expired, so it did nothing.');
  }
  requireRoleOnAll(click.actor, choice.role, `"${choice.label}"`, [
    ...run.scope.clusters,
    ...(choice.otherClusters ?? []),
  ]);
  if (choice.needsSecondPerson && !isSecondPerson(click.actor, run.requester)) {
    throw new AccessDenied(
      `You asked for this run, so under the two-person rule another ${choice.role} must approve it.`,
    );
  }
  if (prompt.expiresAt !== undefined && now >= prompt.expiresAt) {
    throw new UsageError('That button has expired, so it did nothing.');
  }
  return { prompt, choice };
}

export function answer(run: Run, effects: Effects, click: Click, now: number): void {
  const { prompt, choice } = pressable(run, click, now);
  if (choice.typed !== undefined && normalise(click.typed ?? '') !== normalise(choice.typed)) {
    throw new UsageError(
      `You typed "${truncate(click.typed ?? '', 60)}", not "${choice.typed}". Nothing was confirmed.`,
    );
  }
  if (choice.id === 'cancel') {
    requestCancel(run, effects, click.actor);
    return;
  }
  const chosen = choice.id === 'confirm-now' ? 'confirm' : choice.id;
  if (choice.overridesWindows) run.overridesWindows = true;
  if (choice.startAt !== undefined) run.scheduledFor = choice.startAt;
  if (prompt.kind !== 'lapsed') {
    const { confirms, digest, boundTo, covers } = prompt;
    run.answers[prompt.key] = {
      confirms,
      digest,
      boundTo,
      covers,
      choice: chosen,
      typed: choice.typed,
      by: click.actor,
      at: now,
    };
    run.workedAt = now;
  }
  effects.audit({
    type: chosen === 'confirm' ? 'approval' : 'decision',
    text: choice.label,
    by: click.actor,
    identities: prompt.boundTo,
  });
  closePrompt(run, effects, `${click.actor.name} chose "${choice.label}"`);
  if (run.state === 'waiting') run.state = 'queued';
}

/** Why the run can't be cancelled right now, if it can't. */
function cancelBlocker(run: Run): string | undefined {
  if (hasEnded(run)) return `Run ${run.id} has already ended as ${run.state}.`;
  if (run.state === 'needs-attention') return undefined;
  if (isRecovering(run)) return `Run ${run.id} is rolling back, and that always finishes.`;
  if (isBoundToFinish(run)) return `Run ${run.id} is past the point of no return, so it can't be cancelled.`;
  return undefined;
}

export function requestCancel(run: Run, effects: Effects, actor: Actor): void {
  requireRoleOnAll(actor, run.role, `Cancelling run ${run.id}`, run.scope.clusters);
  // The machine in hand can't be put back, but the next one can be spared.
  if (isBoundToFinish(run) && !hasStopped(run) && hasMachineToCome(run)) {
    requestPause(run, effects, 'stop', actor);
    return;
  }
  const blocker = cancelBlocker(run);
  if (blocker) throw new UsageError(blocker);
  effects.audit({ type: 'decision', text: 'Cancel', by: actor });
  if (run.state === 'needs-attention') {
    abandon(run, effects, `Cancelled by ${actor.name}.`);
    return;
  }
  cancel(run, effects, actor);
}

function cancel(run: Run, effects: Effects, actor: Actor): void {
  run.cancelledBy ??= actor;
  closePrompt(run, effects, `Cancelled by ${actor.name}`);
  if (run.state === 'waiting') run.state = 'queued';
}

/** After a failure, those that were done may yet be rolled back. */
function hasMachineToCome({ board = [], phases }: Run): boolean {
  const hasChanged = (id?: string): boolean =>
    phases.some((phase) => phase.id === id && phase.steps.some(hasActed));
  const isDone = (id: string): boolean =>
    phases.some((phase) => phase.id === id && phase.status === 'finished');
  return phases.some(({ status }) => status === 'recovered')
    ? board.some(({ phase, undo }) => undo && isDone(phase) && !hasChanged(undo))
    : board.some(({ phase }) => !isDone(phase) && !hasChanged(phase));
}

/** Unlike a cancel, it lets the machine in hand finish, and puts nothing back. */
export function requestPause(run: Run, effects: Effects, action: 'pause' | 'stop', by: Actor): void {
  requireRoleOnAll(by, run.role, `Making run ${run.id} ${action}`, run.scope.clusters);
  if (!run.board || hasStopped(run))
    throw new UsageError(
      `Run ${run.id} is not going from machine to machine, so it can't ${action} between them.`,
    );
  if (isRecovering(run)) throw new UsageError(`Run ${run.id} is rolling back, and that can't ${action}.`);
  if (!hasMachineToCome(run)) throw new UsageError(`Run ${run.id} has no machine left to ${action} before.`);
  if (run.pauseRequest?.action === action) return;
  run.pauseRequest = { action, by };
  effects.audit({ type: 'decision', text: action, by });
  effects.emit({ type: 'line', text: `⏸ ${by.name} asked it to ${action} before the next machine` });
  const hasMachineInHand = run.phases.some(
    ({ status, steps }) => status === 'running' && steps.some(hasActed),
  );
  if (action === 'stop' && !hasMachineInHand) cancel(run, effects, by);
}

/** What people agreed to no longer counts, so the run asks again before its next change. */
export function expireAnswers(run: Run): void {
  for (const answer of Object.values(run.answers)) answer.isExpired = true;
  delete run.isFinishing;
}

/** Ends a run that needs attention, and frees its locks, without touching the cluster. */
export function abandon(run: Run, effects: Effects, why: string): void {
  if (run.state !== 'needs-attention') return;
  stop(run, effects, 'cancelled', {
    blocks: [
      `${why} Everything was left as it is, and the run's locks are free.`,
      button('What it left', `/runs show ${run.id}`),
    ],
  });
}

export function resume(run: Run, effects: Effects, actor: Actor): void {
  requireRoleOnAll(actor, run.role, `Resuming run ${run.id}`, run.scope.clusters);
  if (run.prompt?.kind === 'lapsed') {
    answer(run, effects, { prompt: run.prompt.number, choice: 'again', actor }, Date.now());
    return;
  }
  if (run.pauseRequest && !hasStopped(run)) {
    delete run.pauseRequest;
    if (run.state === 'waiting') delete run.activity;
    if (run.state === 'waiting' && !run.prompt) run.state = 'queued';
    effects.audit({ type: 'decision', text: 'Resume', by: actor });
    effects.emit({ type: 'line', text: `▶️ Resumed by ${actor.name}` });
    return;
  }
  if (run.state !== 'needs-attention') {
    throw new UsageError(
      `Run ${run.id} is ${run.state}. Only a run that is paused or needs attention can be resumed.`,
    );
  }
  run.state = 'queued';
  run.attempt += 1;
  expireAnswers(run);
  effects.audit({ type: 'decision', text: 'Resume', by: actor });
  delete run.report;
  delete run.result;
  effects.emit({ type: 'line', text: `▶️ Resumed by ${actor.name}` });
}
