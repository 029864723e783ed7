import { plainText } from '../../common/blocks.ts';
import { OutcomeUnknown } from '../../common/errors.ts';
import { redactDeep } from '../../common/redact.ts';
import type { PhaseRecord, Run, StepRecord, Trouble } from '../api/record.ts';
import type { FinishedPhase, Phase, Step } from '../api/runbook.ts';
import { phaseIn } from './claim.ts';
import { Cancelled, Stop } from './interruptions.ts';
import { holdLocks } from './locks.ts';
import { heedHold } from './pause-requests.ts';
import { needsAttention, troubleOf } from './reports.ts';
import { type Execution, recallFrom, StepRunner } from './step-runner.ts';

/** A phase has been put back as well as it can be, and the run must now end. */
export class Recovered extends Error {
  constructor(readonly trouble: Trouble) {
    super(trouble.reason);
  }
}

function recordsFor<W>(steps: Step<W>[]): StepRecord[] {
  if (new Set(steps.map(({ id }) => id)).size < steps.length) throw new Error('Two steps share an id');
  return steps.map(({ id, title, effect }) => ({ id, title, effect, status: 'pending' }));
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
    if (!stored || stored.status === 'planning') await this.#plan(stored);
    if (this.#record.status === 'running') await this.#act();
    if (this.#record.trouble) await this.#recover(this.#record.trouble);
    return {
      facts: this.#facts,
      steps: this.#record.steps,
      recall: (memo) => recallFrom(this.#run, this.phase.id, memo),
    };
  }

  /** Runs twice for a confirmed plan: once to ask, and once more, holding the locks, to see that it still stands. */
  async #plan(stored: PhaseRecord | undefined): Promise<void> {
    const { claim, approvals } = this.execution;
    const key = `${this.phase.id}/plan`;
    if (this.#run.cancelledBy) throw new Cancelled();
    if (!stored && this.#run.board?.some(({ phase }) => phase === this.phase.id)) await heedHold(claim);
    if (stored && this.#run.answers[key]) await holdLocks(claim, stored.locks);

    const facts = await this.phase.observe(this.execution.context('forward'));
    const plan = this.phase.plan?.(facts);
    if (plan && this.#run.dryRun) {
      const blocks = [...plan.blocks, '', 'Dry run: nothing was changed.'];
      throw new Stop('succeeded', { blocks }, { dryRun: true, plan: plainText(plan.blocks) });
    }
    const steps = recordsFor(this.phase.steps(facts));
    const isConfirmed =
      plan !== undefined || Object.keys(this.#run.answers).some((answered) => answered.endsWith('/plan'));
    if (!isConfirmed && !this.#run.harmless && steps.some(({ effect }) => effect !== 'read')) {
      throw new Error(`The phase ${this.phase.id} would change something that no plan has shown`);
    }
    await claim.write((run) => {
      const locks = plan?.locks ?? [];
      const record: PhaseRecord = {
        id: this.phase.id,
        status: 'planning',
        facts,
        locks,
        disturbs: this.phase.disturbs?.(facts) ?? plan?.disturbs ?? [],
        steps,
        recovery: [],
        memos: {},
      };
      run.phases = [...run.phases.filter(({ id }) => id !== record.id), record];
    });
    if (plan)
      await approvals.confirm(key, { ...plan, boundTo: { plan: plan.boundTo, locks: plan.locks } }, 'plan');
    await this.#enter('running');
  }

  async #act(): Promise<void> {
    try {
      await this.#runSteps(this.phase.steps(this.#facts), 'forward');
      await this.#enter('finished');
    } catch (error) {
      const { claim } = this.execution;
      claim.rethrowInterruption(error);
      const trouble = redactDeep(troubleOf(error, this.#run), this.execution.context('recovery').redact);
      if (this.#run.committed || error instanceof OutcomeUnknown) throw needsAttention(this.#run, trouble);
      const recovery = recordsFor(this.#recoverySteps());
      await claim.write((run, effects) => {
        Object.assign(phaseIn(run, this.phase.id), { status: 'recovering', trouble, recovery });
        if (recovery.length > 0) effects.emit({ type: 'line', text: '↩️ Putting things back' });
      });
    }
  }

  async #recover(cause: Trouble): Promise<never> {
    try {
      await this.#runSteps(this.#recoverySteps(), 'recovery');
    } catch (error) {
      this.execution.claim.rethrowInterruption(error);
      throw needsAttention(this.#run, troubleOf(error, this.#run), cause);
    }
    await this.#enter('recovered');
    throw new Recovered(cause);
  }

  #recoverySteps(): Step<W>[] {
    const { steps } = this.#record;
    const hasBegun = (id: string): boolean =>
      steps.some((step) => step.id === id && step.begunAt !== undefined);
    return this.phase.recovery?.(this.#facts, hasBegun) ?? [];
  }

  async #runSteps(steps: Step<W>[], mode: 'forward' | 'recovery'): Promise<void> {
    for (const step of steps) await new StepRunner(this.execution, this.phase.id, mode, step).run();
  }

  #enter(status: 'running' | 'recovered' | 'finished'): Promise<void> {
    return this.execution.claim.write((run) => {
      phaseIn(run, this.phase.id).status = status;
      run.committed = false;
    });
  }
}
