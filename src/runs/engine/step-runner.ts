import { Failure, messageOf, Refusal, Unreachable } from '../../common/errors.ts';
import { formatDuration } from '../../common/format.ts';
import { sleep } from '../../common/time.ts';
import { lossesOf } from '../api/loss.ts';
import { done, type Outcome, type Retry, retry, type Settled, skipped } from '../api/outcome.ts';
import { isSettled } from '../api/status.ts';
import type { Consent, Step, StepContext } from '../api/step.ts';
import type { Claim } from './claim.ts';
import type { Execution } from './execution.ts';
import { Cancelled, Held, Park } from './interruptions.ts';
import { heedPauseRequest } from './pause-requests.ts';
import { heedWindow } from './schedule.ts';
import { stepContext } from './step-context.ts';
import { type Place, StepLedger } from './step-ledger.ts';
import { openPrompt } from './transitions.ts';

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 2000;
const HELD_PARK_MS = 3000;

/** Takes one step from wherever an earlier worker left it to its outcome. */
export class StepRunner<W> {
  readonly #claim: Claim;
  readonly #step: Step<W>;
  readonly #ledger: StepLedger<W>;
  readonly #context: StepContext<W>;
  readonly #held = new AbortController();
  #isActing = false;
  /** Time spent on preparations, which have time-outs of their own. */
  #preparingMs = 0;

  constructor(
    private readonly execution: Execution<W>,
    private readonly place: Place<W>,
  ) {
    this.#claim = execution.claim;
    this.#step = place.step;
    this.#ledger = new StepLedger(execution.claim, place);
    this.#context = stepContext(execution, place, this.#ledger, {
      held: this.#held.signal,
      isActing: () => this.#isActing,
    });
  }

  async run(): Promise<void> {
    if (isSettled(this.#ledger.record)) return;
    const { signal, redact } = this.#context;
    try {
      const { status, note } = await this.#pursue();
      await this.#ledger.settle({ status, note: note && redact(note) });
    } catch (error) {
      this.#claim.rethrowInterruption(error);
      const cause = signal.aborted ? signal.reason : error;
      if (cause instanceof Held) await this.#parkWhileHeld(cause);
      if (!(cause instanceof Cancelled))
        await this.#ledger.settle({ status: 'failed', note: redact(messageOf(cause)) });
      else if (this.#ledger.record.status === 'started')
        await this.#ledger.settle({ status: 'failed', note: 'cancelled' });
      throw cause;
    }
  }

  /** The time-out is counted from now, so time that the bot spent dead is never held against the cluster. */
  async #pursue(): Promise<Settled> {
    const step = this.#step;
    const { timeoutMs: limit = this.execution.retryForMs } = step;
    const timeoutMs = typeof limit === 'function' ? limit(this.#context.world) : limit;
    const startedAt = Date.now();
    let unrefusedAt = startedAt;
    for (;;) {
      let outcome = await this.#tryOnce();
      const waitedMs = Date.now() - startedAt - this.#preparingMs;
      if (outcome.status !== 'retry') return outcome;
      if (!outcome.refusal) unrefusedAt = Date.now();
      if (outcome.refusal) {
        const { refusal } = outcome;
        if (Date.now() - unrefusedAt >= this.execution.guardTimeoutMs)
          outcome = await this.#acting(
            {},
            () => step.onRefusal?.(this.#context, refusal) ?? Promise.reject(refusal),
          );
      } else if (outcome.parkMs === undefined && waitedMs >= timeoutMs) {
        const reason = `${outcome.reason} (waited ${formatDuration(timeoutMs)})`;
        const onTimeout = (): Promise<Outcome> =>
          step.onTimeout?.(this.#context, reason) ?? Promise.reject(new Failure(reason));
        outcome = await (step.makesSafe ? this.#acting({}, onTimeout) : onTimeout());
      }
      if (outcome.status !== 'retry') return outcome;
      if (outcome.parkMs !== undefined) return await this.#requeue(outcome, outcome.parkMs);
      this.#claim.progress(outcome.reason);
      await sleep(Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS + waitedMs / 20), this.#context.signal);
    }
  }

  /** Every check is made here, in this order, before every try. Until `act`, nothing may change. */
  async #tryOnce(): Promise<Outcome> {
    const [step, context] = [this.#step, this.#context];
    context.signal.throwIfAborted();
    try {
      if (await step.isDone?.(context))
        return context.hasBegun() ? done(`${step.title}: done`) : skipped('already so');
      const isUnderWay = context.hasBegun() && (await step.isUnderWay?.(context));
      if (!isUnderWay) {
        const objection =
          (await this.#authorise()) ?? (await step.guard?.(context)) ?? (await this.#guardDisruption());
        if (objection) return objection;
      }
      if (step.effect === 'read') {
        if (this.#ledger.record.status !== 'started') await this.#ledger.recordIntent();
        return await step.act(context);
      }
      await this.#ledger.recordIntent();
      return await this.#acting({ mayDisrupt: step.disrupts !== undefined, isUnderWay }, () =>
        step.act(context),
      );
    } catch (error) {
      if (error instanceof Unreachable) return retry(error.message);
      throw error;
    }
  }

  /** Policy, then people. Neither holds back an undo, or a step that makes things safe. */
  async #authorise(): Promise<Outcome | undefined> {
    const { approvals, enforcer } = this.execution;
    const { effect, consent, disrupts, skipIfFrozen, title } = this.#step;
    if (skipIfFrozen && (await enforcer.isFrozen())) return skipped();
    if ((effect === 'read' && !consent && !disrupts) || !this.#needsPermission) return undefined;
    await heedPauseRequest(this.#claim, this.place.phaseId);
    await heedWindow(this.execution, this.place.phaseId);
    await this.#requireUnrestricted();
    if (consent) return await this.#obtain(consent);
    await approvals.requireStanding(title, lossesOf(this.place.rest.filter((step) => !step.consent)));
    return undefined;
  }

  get #needsPermission(): boolean {
    const { effect, makesSafe } = this.#step;
    return (
      effect === 'irreversible' || (this.place.mode === 'forward' && !makesSafe && !this.#claim.run.harmless)
    );
  }

  async #requireUnrestricted(): Promise<void> {
    const { isFinishing, committed } = this.#claim.run;
    const restriction = isFinishing ? undefined : await this.execution.enforcer.restriction();
    if (!restriction) return;
    // Past the point of no return it could not be cancelled while parked, so it needs attention instead.
    this.#held.abort(committed ? new Refusal(restriction) : new Held(restriction));
    throw this.#held.signal.reason;
  }

  async #obtain(consent: Consent<W>): Promise<Outcome | undefined> {
    const { approvals } = this.execution;
    const key = `${this.place.phaseId}/${consent.key}`;
    const choice = approvals.choiceAt(key);
    if (choice === 'decline') return skipped('declined');
    // Stopping to look again between irreversible steps would leave the cluster halfway.
    if (choice === 'confirm' && this.#claim.run.isFinishing) return undefined;
    const destroys = lossesOf(this.place.rest.filter((step) => step.consent?.key === consent.key));
    await approvals.confirm(
      key,
      { role: 'admin', destroys, ...(await consent.describe(this.#context, destroys)) },
      'irreversible',
    );
    return undefined;
  }

  async #guardDisruption(): Promise<Outcome | undefined> {
    const { disrupts, effect } = this.#step;
    if (!disrupts) return undefined;
    const disruption = typeof disrupts === 'function' ? disrupts(this.#context) : disrupts;
    this.execution.enforcer.requireDeclared(disruption);
    const verdict = await this.execution.disruptionGuard.check(this.#context, disruption, effect !== 'read');
    if (!verdict) await this.#ledger.settlePreparations();
    if (verdict?.status !== 'prepare') return verdict;
    await this.#ledger.beginPreparation(verdict);
    const startedAt = Date.now();
    const outcome = await this.#acting({}, verdict.act);
    this.#preparingMs += Date.now() - startedAt;
    return outcome ?? retry(verdict.title);
  }

  /** Lets the work send changes. A freeze that comes meanwhile stops it at its next one. */
  async #acting<T>(
    { mayDisrupt = false, isUnderWay = false }: { mayDisrupt?: boolean; isUnderWay?: boolean },
    work: () => Promise<T>,
  ): Promise<T> {
    const beforeChange = async (): Promise<void> => {
      if (this.#needsPermission && !isUnderWay && !this.#claim.run.committed)
        await this.#requireUnrestricted();
    };
    this.#isActing = true;
    try {
      const result = await this.execution.enforcer.audit({ mayDisrupt, beforeChange }, work);
      this.#held.signal.throwIfAborted();
      return result;
    } finally {
      this.#isActing = false;
    }
  }

  async #parkWhileHeld({ message }: Held): Promise<never> {
    const { carriesOn } = this.#step;
    await this.#claim.write((run) => {
      // The machine in hand has not gone down, so a stop need not wait for the freeze to end.
      if (run.pauseRequest?.action === 'stop') run.cancelledBy ??= run.pauseRequest.by;
      run.isHeld = true;
      run.activity = `⏸ Paused. ${message}${carriesOn && this.#context.hasBegun() ? `\n${carriesOn}` : ''}`;
    });
    throw this.#claim.run.cancelledBy ? new Cancelled() : new Park(HELD_PARK_MS);
  }

  async #requeue({ reason, offer }: Retry, forMs: number): Promise<never> {
    const { approvals } = this.execution;
    const key = `${this.place.phaseId}/${offer?.key}`;
    await this.#claim.write((run, effects) => {
      if (run.cancelledBy && this.place.mode === 'forward') throw new Cancelled();
      if (offer && !run.prompt && !run.answers[key])
        openPrompt(run, effects, approvals.promptFor('offer', { ...offer, key }));
      run.activity = reason;
      // This wait is the step's work, and not time in which the run stands still.
      run.workedAt = Date.now() + forMs;
    });
    throw new Park(offer && approvals.answerTo(key, offer.covers) ? 0 : forMs);
  }
}
