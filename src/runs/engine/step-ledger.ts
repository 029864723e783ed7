import type { Preparation } from '../api/disruption.ts';
import type { Run, StepRecord } from '../api/record.ts';
import { isWorthShowing, machineInHand, stepLine } from '../api/status.ts';
import type { Step } from '../api/step.ts';
import type { Effects } from '../store/store.ts';
import { type Claim, phaseIn } from './claim.ts';
import type { Mode } from './execution.ts';
import { Cancelled } from './interruptions.ts';
import { closePrompt } from './transitions.ts';

/** A step's place in its run. */
export interface Place<W> {
  phaseId: string;
  mode: Mode;
  step: Step<W>;
  /** The step, and those after it in its phase. */
  rest: Step<W>[];
}

export function tell(run: Run, effects: Effects, text: string): void {
  effects.emit({ type: 'line', text, machine: machineInHand(run) });
  effects.audit({ type: 'step', text });
}

/** Writes one step's intent and outcome to the run, and those of the preparations that come before it. */
export class StepLedger<W> {
  /** For a change of an earlier step that got no answer. */
  readonly #earlierTicketValidUntil?: number;

  constructor(
    private readonly claim: Claim,
    private readonly place: Place<W>,
  ) {
    this.#earlierTicketValidUntil = claim.run.ticketValidUntil;
  }

  get record(): StepRecord {
    return this.#recordIn(this.claim.run);
  }

  recordIntent(ticketValidUntil?: number): Promise<void> {
    const { effect, commits } = this.place.step;
    return this.claim.write((run, effects) => {
      this.#begin(run, effects, this.#recordIn(run));
      if (effect === 'irreversible' || commits) run.committed = true;
      if (run.committed && effect !== 'read' && !this.place.step.makesSafe) run.isFinishing = true;
      run.ticketValidUntil = ticketValidUntil ?? run.ticketValidUntil;
    });
  }

  settle({ status, note }: Pick<StepRecord, 'status' | 'note'>): Promise<void> {
    return this.claim.write((run, effects) => {
      const record = Object.assign(this.#recordIn(run), { status, note });
      run.workedAt = Date.now();
      // Its own changes have been seen through, so none of them is still on its way.
      if (status === 'done' || status === 'skipped') run.ticketValidUntil = this.#earlierTicketValidUntil;
      delete run.activity;
      delete run.isHeld;
      closePrompt(run, effects, 'No longer needed');
      if (isWorthShowing(record)) tell(run, effects, stepLine(record));
    });
  }

  /** `note` stands as its outcome once the guard sees that it has worked. */
  beginPreparation({ id: own, title, note }: Preparation): Promise<void> {
    const id = `${this.place.step.id}/${own}`;
    return this.claim.write((run, effects) => {
      const records = this.#recordsIn(run);
      const earlier = records.findIndex((record) => record.id === id);
      if (earlier >= 0) records.splice(earlier, 1);
      const record: StepRecord = { id, title, effect: 'reversible', status: 'pending' };
      records.splice(records.indexOf(this.#recordIn(run)), 0, record);
      this.#begin(run, effects, record);
      phaseIn(run, this.place.phaseId).memos[id] = note;
    });
  }

  async settlePreparations(): Promise<void> {
    const open = (run: Run): StepRecord[] =>
      this.#recordsIn(run).filter(
        ({ id, status }) => id.startsWith(`${this.place.step.id}/`) && status === 'started',
      );
    if (open(this.claim.run).length === 0) return;
    await this.claim.write((run, effects) => {
      for (const record of open(run)) {
        Object.assign(record, {
          status: 'done',
          note: String(phaseIn(run, this.place.phaseId).memos[record.id]),
        });
        tell(run, effects, stepLine(record));
      }
    });
  }

  #begin(run: Run, effects: Effects, record: StepRecord): void {
    if (this.place.mode === 'forward' && run.cancelledBy) throw new Cancelled();
    if (record.status !== 'started' && record.effect !== 'read') {
      const approvals = Object.values(run.answers).filter(({ choice }) => choice === 'confirm');
      const details = {
        approvedBy: approvals.map(({ by }) => by.name),
        // Should Redis lose the run, these say which machines to look at.
        disturbs: phaseIn(run, this.place.phaseId).disturbs,
        machines: run.scope.machines,
      };
      effects.audit({ type: 'intent', text: record.title, identities: approvals.at(-1)?.boundTo, details });
    }
    record.status = 'started';
    record.begunAt ??= Date.now();
    delete record.note;
    if (run.isHeld) delete run.activity;
    delete run.isHeld;
    run.workedAt = Date.now();
  }

  #recordsIn(run: Run): StepRecord[] {
    const phase = phaseIn(run, this.place.phaseId);
    return this.place.mode === 'forward' ? phase.steps : phase.recovery;
  }

  #recordIn(run: Run): StepRecord {
    const record = this.#recordsIn(run).find(({ id }) => id === this.place.step.id);
    if (!record) throw new Error(`Run ${run.id} has no step ${this.place.step.id}`);
    return record;
  }
}
