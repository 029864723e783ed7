import { Failure, messageOf, Unreachable } from '../../common/errors.ts';
import { formatDuration } from '../../common/format.ts';
import { sleep } from '../../common/time.ts';
import { isSettled, type Run, type StepRecord } from '../api/record.ts';
import {
  type Context,
  done,
  type Memo,
  type Outcome,
  type Question,
  requeueAfter,
  retry,
  type Step,
  type StepContext,
  skipped,
} from '../api/runbook.ts';
import type { Effects } from '../store/store.ts';
import { type Approvals, promptFor } from './approvals.ts';
import { type Claim, phaseIn } from './claim.ts';
import { Cancelled, Park } from './interruptions.ts';
import { isWorthShowing, stepLine } from './reports.ts';
import { closePrompt, openPrompt } from './transitions.ts';

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 2000;
/** Outlasts an election, and the 15 s for which etcd can hold a member's reads after a change of leader. */
export const GUARD_TIMEOUT_MS = 20_000;
const FROZEN_PARK_MS = 3000;

export interface Execution<W> {
  claim: Claim;
  approvals: Approvals;
  retryForMs: number;
  /** Why no new change may begin now, if none may. */
  frozen(): Promise<string | undefined>;
  /** Journals the remote calls that the work makes, and lets a change through only if it may make one. */
  oversee<T>(mayChange: boolean, work: () => Promise<T>): Promise<T>;
  context(mode: 'forward' | 'recovery'): Context<W>;
}

function tell(effects: Effects, text: string): void {
  effects.emit({ type: 'line', text });
  effects.audit({ type: 'step', text });
}

export function recallFrom<T>(run: Run, phaseId: string, memo: Memo<T>): T | undefined {
  return phaseIn(run, phaseId).memos[memo.key] as T | undefined;
}

/** Takes one step from wherever an earlier worker left it to its outcome. */
export class StepRunner<W> {
  readonly #claim: Claim;
  readonly #context: StepContext<W>;

  constructor(
    private readonly execution: Execution<W>,
    private readonly phaseId: string,
    private readonly mode: 'forward' | 'recovery',
    private readonly step: Step<W>,
  ) {
    const { claim, approvals } = execution;
    const scoped = (key: string): string => `${phaseId}/${key}`;
    const changeId = [claim.run.id, claim.run.attempt, phaseId, mode, step.id]
      .join('.')
      .replace(/[^\w.-]/g, '_');
    this.#claim = claim;
    this.#context = {
      ...execution.context(mode),
      changeId,
      ticket: async () => {
        await this.#recordIntent();
        return { id: changeId, fence: await claim.nextFence() };
      },
      remember: (memo, value) =>
        claim.write((run) => {
          phaseIn(run, phaseId).memos[memo.key] = value;
        }),
      recall: (memo) => recallFrom(claim.run, phaseId, memo),
      say: (text) => claim.write((_, effects) => tell(effects, text)),
      confirm: (key, confirmation) =>
        approvals.confirm(
          scoped(key),
          confirmation,
          step.effect === 'irreversible' ? 'irreversible' : 'step',
        ),
      ask: (question) => approvals.ask({ ...question, key: scoped(question.key) }),
      answerTo: (key) => claim.run.answers[scoped(key)]?.choice,
    };
  }

  async run(): Promise<void> {
    if (isSettled(this.#record(this.#claim.run))) return;
    try {
      const { status, note } = await this.execution.oversee(this.step.effect !== 'read', () =>
        this.#pursue(),
      );
      await this.#settle(status, note);
    } catch (error) {
      this.#claim.rethrowInterruption(error);
      const { signal } = this.#context;
      const cause = signal.aborted ? signal.reason : error;
      if (!(cause instanceof Cancelled)) await this.#settle('failed', messageOf(cause));
      else if (this.#record(this.#claim.run).status === 'started') await this.#settle('failed', 'cancelled');
      throw cause;
    }
  }

  /** Patience is counted from now, so time that the bot spent dead is never held against the cluster. */
  async #pursue(): Promise<Exclude<Outcome, { status: 'not-yet' }>> {
    const timeoutMs = this.step.timeoutMs ?? this.execution.retryForMs;
    const startedAt = Date.now();
    let unrefusedAt = startedAt;
    for (;;) {
      let outcome = await this.#tryOnce();
      const waitedMs = Date.now() - startedAt;
      if (outcome.status !== 'not-yet' || !outcome.refusal) unrefusedAt = Date.now();
      if (outcome.status === 'not-yet' && outcome.refusal) {
        if (Date.now() - unrefusedAt >= GUARD_TIMEOUT_MS) throw outcome.refusal;
      } else if (outcome.status === 'not-yet' && outcome.parkMs === undefined && waitedMs >= timeoutMs) {
        const reason = `${outcome.reason} (waited ${formatDuration(timeoutMs)})`;
        if (!this.step.onTimeout) throw new Failure(reason);
        outcome = await this.step.onTimeout(this.#context, reason);
      }
      if (outcome.status !== 'not-yet') return outcome;
      if (outcome.parkMs !== undefined)
        return await this.#park(outcome.reason, outcome.parkMs, outcome.offer);
      this.#claim.progress(outcome.reason);
      await sleep(Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS + waitedMs / 20), this.#context.signal);
    }
  }

  async #tryOnce(): Promise<Outcome> {
    const { step } = this;
    this.#context.signal.throwIfAborted();
    try {
      if (await step.isDone?.(this.#context)) {
        return this.#record(this.#claim.run).begunAt === undefined
          ? skipped(this.#context.answerTo(step.consent?.key ?? '') === 'decline' ? 'declined' : 'already so')
          : done(`${step.title}: done`);
      }
      const frozen = await this.#freeze();
      if (frozen) return requeueAfter(`⏸ Paused. ${frozen}`, FROZEN_PARK_MS);
      // Past the point of no return, stopping to ask would leave the cluster halfway.
      if (step.consent && !this.#claim.run.committed) {
        const confirmation = await step.consent.describe(this.#context);
        await this.execution.approvals.confirm(
          `${this.phaseId}/${step.consent.key}`,
          { role: 'admin', ...confirmation },
          'irreversible',
        );
      }
      const objection = await step.guard?.(this.#context);
      if (objection) return objection;
      if (step.effect !== 'read' || this.#record(this.#claim.run).status !== 'started')
        await this.#recordIntent();
      return await step.act(this.#context);
    } catch (error) {
      if (error instanceof Unreachable) return retry(error.message);
      throw error;
    }
  }

  /** A freeze holds back a change that has not begun. It never holds back a rollback, or splits irreversible steps. */
  async #freeze(): Promise<string | undefined> {
    const { run } = this.#claim;
    const isNewChange =
      (this.step.effect !== 'read' || this.step.consent) && this.#record(run).begunAt === undefined;
    return isNewChange && this.mode === 'forward' && !run.committed && !run.harmless
      ? await this.execution.frozen()
      : undefined;
  }

  #recordIntent(): Promise<void> {
    return this.#claim.write((run, effects) => {
      if (this.mode === 'forward' && run.cancelledBy) throw new Cancelled();
      const record = this.#record(run);
      if (record.status !== 'started' && record.effect !== 'read') {
        const approvals = Object.values(run.answers).filter(({ choice }) => choice === 'confirm');
        const details = { approvedBy: approvals.map(({ by }) => by.name) };
        effects.audit({ type: 'intent', text: record.title, identities: approvals.at(-1)?.boundTo, details });
      }
      record.status = 'started';
      record.begunAt ??= Date.now();
      delete record.note;
      if (this.step.effect === 'irreversible' || this.step.commits) run.committed = true;
    });
  }

  async #park(reason: string, forMs: number, offer: Question | undefined): Promise<never> {
    const key = `${this.phaseId}/${offer?.key}`;
    await this.#claim.write((run, effects) => {
      if (run.cancelledBy && this.mode === 'forward') throw new Cancelled();
      if (offer && !run.prompt && !run.answers[key])
        openPrompt(run, effects, promptFor('offer', { ...offer, key }, run));
      run.activity = reason;
    });
    throw new Park(offer && this.#claim.run.answers[key] ? 0 : forMs);
  }

  #settle(status: StepRecord['status'], note: string | undefined): Promise<void> {
    return this.#claim.write((run, effects) => {
      const record = Object.assign(this.#record(run), { status, note: note && this.#context.redact(note) });
      delete run.activity;
      closePrompt(run, effects, 'No longer needed');
      if (isWorthShowing(record)) tell(effects, stepLine(record));
    });
  }

  #record(run: Run): StepRecord {
    const phase = phaseIn(run, this.phaseId);
    const record = (this.mode === 'forward' ? phase.steps : phase.recovery).find(
      ({ id }) => id === this.step.id,
    );
    if (!record) throw new Error(`Run ${run.id} has no step ${this.step.id}`);
    return record;
  }
}
