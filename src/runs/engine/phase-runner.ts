import { plainText } from '../../common/blocks.ts';
import { OutcomeUnknown } from '../../common/errors.ts';
import { redactDeep } from '../../common/redact.ts';
import { isWithin, joinScopes, type Scope } from '../../policy/scope.ts';
import { lossesOf } from '../api/loss.ts';
import { type FinishedPhase, type Phase, type Plan, Recovered } from '../api/phase.ts';
import type { PhaseRecord, Run, StepRecord, Trouble } from '../api/record.ts';
import { machineInHand } from '../api/status.ts';
import type { Step } from '../api/step.ts';
import { describeConfirmation } from './approvals.ts';
import { phaseIn } from './claim.ts';
import type { Execution, Mode } from './execution.ts';
import { Cancelled, Stop } from './interruptions.ts';
import { holdLocks } from './locks.ts';
import { heedPauseRequest } from './pause-requests.ts';
import { needsAttention, troubleOf } from './reports.ts';
import { heedWindow, isAtRestBefore, timingOf } from './schedule.ts';
import { recallFrom } from './step-context.ts';
import { StepRunner } from './step-runner.ts';

const BEYOND_THE_PLAN: Plan = {
  blocks: [{ heading: 'Go beyond the plan?' }, 'The next steps reach further than what was confirmed.'],
  label: 'Confirm',
  boundTo: null,
};

function recordsFor<W>(steps: Step<W>[]): StepRecord[] {
  if (new Set(steps.map(({ id }) => id)).size < steps.length) throw new Error('Two steps share an id');
  return steps.map(({ id, title, effect, carriesOn, canBeLeft }) => ({
    id,
    title,
    effect,
    status: 'pending',
    carriesOn,
    canBeLeft,
  }));
}

/** Takes one phase through look, plan, ask and act, and through its recovery if that goes wrong. */
export class PhaseRunner<W, Facts> {
  constructor(
    private readonly execution: Execution<W>,
    private readonly phase: Phase<W, Facts>,
  ) {}

  get #run(): Run {
    return this.execution.claim.run;
  }

  get #record(): PhaseRecord {
    return phaseIn(this.#run, this.phase.id);
  }

  get #facts(): Facts {
    return this.#record.facts as Facts;
  }

  async run(): Promise<FinishedPhase<Facts>> {
    const stored = this.#run.phases.find(({ id }) => id === this.phase.id);
    if (!stored || stored.status === 'planning') await this.#plan();
    if (this.#record.status === 'running') await this.#act();
    if (this.#record.trouble) await this.#recover(this.#record.trouble);
    return {
      facts: this.#facts,
      steps: this.#record.steps,
      recall: (memo) => recallFrom(this.#run, this.phase.id, memo),
    };
  }

  /** Runs twice for a confirmed plan: once to ask, and once more, holding the locks, to see that it still stands. */
  async #plan(): Promise<void> {
    const { claim, approvals, enforcer } = this.execution;
    const key = `${this.phase.id}/plan`;
    if (this.#run.cancelledBy) throw new Cancelled();
    await heedPauseRequest(claim, this.phase.id);
    await heedWindow(this.execution, this.phase.id);
    if (this.#run.answers[key] || isAtRestBefore(this.#run, this.phase.id))
      await holdLocks(this.execution, this.#run.scope.locks);

    const facts = await this.phase.observe(this.execution.context('forward'));
    const steps = this.phase.steps(facts);
    const touched = enforcer.policy.scopeOf(this.phase.touches?.(facts) ?? []);
    const scope = joinScopes(this.#run.scope, touched);
    if (!isWithin(touched, this.#run.scope)) await enforcer.admit(scope.clusters);
    const own = this.phase.plan?.(facts);
    const plan = await this.#planToConfirm(own, steps, touched);
    const timing = plan && timingOf(this.execution, scope.clusters, own?.isRepair);
    if (plan && this.#run.dryRun) {
      const shown = [...describeConfirmation(plan), ...(timing?.blocks ?? [])];
      const blocks = [...shown, '', 'Dry run: nothing was changed.'];
      throw new Stop('succeeded', { blocks }, { dryRun: true, plan: plainText(shown) });
    }
    const record: PhaseRecord = {
      id: this.phase.id,
      status: 'planning',
      facts,
      needsConfirmation: plan !== undefined,
      isRepair: own?.isRepair,
      disturbs: this.phase.disturbs?.(facts) ?? own?.disturbs ?? [],
      steps: recordsFor(steps),
      recovery: [],
      memos: {},
    };
    await claim.write((run) => {
      run.phases = [...run.phases.filter(({ id }) => id !== record.id), record];
      run.scope = scope;
    });
    const { headStart } = this.phase;
    const { world } = this.execution.context('forward');
    if (plan && headStart)
      this.execution.headStarts.begin(this.#run.id, (signal) => headStart({ world, signal }, facts));
    if (plan)
      await approvals.confirm(
        key,
        { ...plan, boundTo: { plan: plan.boundTo, locks: touched.locks } },
        'plan',
        timing,
      );
    await this.#enter('running');
  }

  /** Nothing if the phase changes nothing, or if earlier confirmations cover all that it touches and destroys. */
  async #planToConfirm(own: Plan | undefined, steps: Step<W>[], touched: Scope): Promise<Plan | undefined> {
    const { approvals, enforcer } = this.execution;
    const changes =
      !this.#run.harmless && steps.some(({ effect, disrupts }) => effect !== 'read' || disrupts);
    const isDeclared = isWithin(touched, this.#run.scope);
    // Before the first plan, a phase may add to what the run touches: that plan will take the locks.
    const addsScope = approvals.hasConfirmedPlan && (!isDeclared || (this.#wasPlanned && !this.phase.plan));
    if (!own && !changes && !addsScope) return undefined;
    if (!own && !approvals.hasConfirmedPlan)
      throw new Error(`The phase ${this.phase.id} would change something that no plan has shown`);
    const all = [...steps, ...(own?.laterSteps ?? [])];
    const warnings = [
      ...(own?.warnings ?? []),
      ...(await this.#vet(all)),
      ...(await enforcer.waivedFaults(touched.clusters)),
    ];
    // A step with a consent shows its losses there.
    const destroys = lossesOf(steps.filter(({ consent }) => !consent));
    const isCovered =
      (own?.wasShownEarlier ?? !own) &&
      !this.#wasPlanned &&
      approvals.hasConfirmedPlan &&
      isDeclared &&
      approvals.haveShown({ destroys, warnings, downtimeIn: own?.downtimeIn });
    const plan = own ?? BEYOND_THE_PLAN;
    return isCovered ? undefined : { ...plan, warnings, destroys: lossesOf([...all, plan]) };
  }

  /** A disruption that depends on what earlier steps find is only checked when its step is due. */
  async #vet(steps: NonNullable<Plan['laterSteps']>): Promise<string[]> {
    const { world } = this.execution.context('forward');
    const known = steps.flatMap(({ disrupts }) => (typeof disrupts === 'object' ? [disrupts] : []));
    const distinct = new Map(known.map((disruption) => [JSON.stringify(disruption), disruption]));
    const vetted = [...distinct.values()].map((disruption) =>
      this.execution.disruptionGuard.vet(world, disruption),
    );
    return [...new Set((await Promise.all(vetted)).flat())];
  }

  /** A phase that once needed a confirmation keeps needing it, although the run's scope now includes its own. */
  get #wasPlanned(): boolean {
    return this.#run.phases.some(({ id, needsConfirmation }) => id === this.phase.id && needsConfirmation);
  }

  async #act(): Promise<void> {
    try {
      await this.#runSteps(this.phase.steps(this.#facts), 'forward');
      await this.#enter('finished');
    } catch (error) {
      const { claim } = this.execution;
      claim.rethrowInterruption(error);
      const trouble = redactDeep(troubleOf(error, this.#run), this.execution.context('recovery').redact);
      if (this.#run.committed && error instanceof Cancelled) return await this.#leave(trouble);
      if (this.#run.committed || error instanceof OutcomeUnknown) throw needsAttention(this.#run, trouble);
      const recovery = recordsFor(this.#undoSteps());
      await claim.write((run, effects) => {
        Object.assign(phaseIn(run, this.phase.id), { status: 'recovering', trouble, recovery });
        if (recovery.length > 0)
          effects.emit({ type: 'line', text: '↩️ Putting things back', machine: machineInHand(run) });
      });
    }
  }

  #leave(cancel: Trouble): Promise<void> {
    const inHand = this.#record.steps.findLast(({ begunAt }) => begunAt !== undefined);
    const details = this.phase.steps(this.#facts).find(({ id }) => id === inHand?.id)?.ifLeft ?? [];
    return this.execution.claim.write((run) => {
      Object.assign(phaseIn(run, this.phase.id), {
        status: 'recovering',
        trouble: { ...cancel, details },
        wasLeft: true,
      });
    });
  }

  async #recover(cause: Trouble): Promise<never> {
    try {
      await this.#runSteps(this.#undoSteps(), 'recovery');
    } catch (error) {
      this.execution.claim.rethrowInterruption(error);
      throw needsAttention(this.#run, troubleOf(error, this.#run), cause);
    }
    await this.#enter('recovered');
    throw new Recovered(cause, this.#record.recovery);
  }

  #undoSteps(): Step<W>[] {
    if (this.#record.wasLeft) return [];
    const begun = this.#record.steps.filter(({ begunAt }) => begunAt !== undefined).map(({ id }) => id);
    const all = this.phase
      .steps(this.#facts)
      .filter(({ id }) => begun.includes(id))
      .reverse()
      .flatMap(({ undo = [] }) => undo);
    return all.filter((step, index) => all.findIndex(({ id }) => id === step.id) === index);
  }

  async #runSteps(steps: Step<W>[], mode: Mode): Promise<void> {
    for (const [index, step] of steps.entries())
      await new StepRunner(this.execution, {
        phaseId: this.phase.id,
        mode,
        step,
        rest: steps.slice(index),
      }).run();
  }

  #enter(status: 'running' | 'recovered' | 'finished'): Promise<void> {
    return this.execution.claim.write((run) => {
      phaseIn(run, this.phase.id).status = status;
      run.committed = false;
      delete run.isFinishing;
    });
  }
}
