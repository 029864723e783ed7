import { createHash } from 'node:crypto';
import type { Block } from '../../common/blocks.ts';
import { MINUTE } from '../../common/time.ts';
import { type Choice, hasChangedAnything, type Prompt, type Run } from '../api/record.ts';
import type { Confirmation, Question } from '../api/runbook.ts';
import type { Claim } from './claim.ts';
import { Cancelled, Park, Stop } from './interruptions.ts';
import { accountOf } from './reports.ts';
import { closePrompt, isBlocking, openPrompt } from './transitions.ts';

const CONSENT_GRACE_MS = MINUTE;

function digestOf(value: unknown): string {
  return createHash('sha256')
    .update(JSON.stringify(value ?? null))
    .digest('hex');
}

export function cancelChoice(run: Run): Choice[] {
  return run.committed ? [] : [{ id: 'cancel', label: 'Cancel', style: 'plain', role: run.role }];
}

export function promptFor(
  kind: Prompt['kind'],
  { key, blocks, choices }: Question,
  run: Run,
): Omit<Prompt, 'number'> {
  return {
    kind,
    key,
    digest: '',
    blocks,
    choices: choices.map((choice) => ({ ...choice, role: choice.role ?? run.role })),
  };
}

export type TwoPersonRule = 'off' | 'irreversible' | 'all';

/** Asks people, and parks the run until they answer. */
export class Approvals {
  constructor(
    private readonly claim: Claim,
    private readonly confirmWithinMs: number,
    private readonly twoPerson: TwoPersonRule,
  ) {}

  /** Returns only if exactly this has been confirmed. */
  async confirm(
    key: string,
    confirmation: Confirmation,
    of: 'plan' | 'step' | 'irreversible',
  ): Promise<void> {
    const { run } = this.claim;
    const { label, typed, alternative, role = run.role } = confirmation;
    const digest = digestOf([confirmation.boundTo, typed]);
    const earlier = run.answers[key];
    const isSame = earlier?.digest === digest && earlier.choice === 'confirm';
    // A confirmed plan may queue for as long as it takes. Consent to what can't be undone does not keep.
    if (
      isSame &&
      (of !== 'irreversible' || Date.now() - earlier.at < this.confirmWithinMs + CONSENT_GRACE_MS)
    )
      return;
    const why = isSame ? 'That was confirmed too long ago.' : 'Things have changed since that was confirmed.';
    const preface: Block[] = earlier ? [`🔁 ${why} Look again.`, ''] : [];
    const needsSecondPerson = this.twoPerson === 'all' || this.twoPerson === of;
    await this.#open({
      kind: of === 'plan' && !hasChangedAnything(run) ? 'first-plan' : 'question',
      key,
      digest,
      boundTo: confirmation.boundTo,
      blocks: [
        ...preface,
        ...(needsSecondPerson ? [`👥 Someone other than ${run.requester.name} must confirm this.`] : []),
        ...confirmation.blocks,
      ],
      choices: [
        { id: 'confirm', label, style: typed ? 'danger' : 'primary', role, typed, needsSecondPerson },
        ...(alternative
          ? [{ id: 'decline', label: alternative, style: 'plain' as const, role: run.role }]
          : []),
        ...cancelChoice(run),
      ],
    });
  }

  ask(question: Question): Promise<never> {
    const prompt = promptFor('question', question, this.claim.run);
    // A red button goes beyond what the plan said.
    const choices = prompt.choices.map((choice) => ({
      ...choice,
      needsSecondPerson: this.twoPerson === 'all' && choice.style === 'danger',
    }));
    return this.#open({ ...prompt, choices });
  }

  async #open(prompt: Omit<Prompt, 'number'>): Promise<never> {
    await this.claim.write((run, effects) => {
      if (run.cancelledBy) throw new Cancelled();
      // Nobody should queue behind a plan that may never be confirmed.
      if (prompt.kind === 'first-plan' && !hasChangedAnything(run)) effects.releaseLocks();
      openPrompt(run, effects, { ...prompt, expiresAt: Date.now() + this.confirmWithinMs });
    });
    throw new Park(this.confirmWithinMs);
  }

  /** Parks again while a question is open, and deals with one that has run out. */
  async waitForOpenPrompt(): Promise<void> {
    const { prompt } = this.claim.run;
    if (!prompt || !isBlocking(prompt)) return;
    const leftMs = (prompt.expiresAt ?? Number.POSITIVE_INFINITY) - Date.now();
    if (leftMs > 0) throw new Park(leftMs);

    let answeredInTime = false;
    await this.claim.write((run, effects) => {
      answeredInTime = run.prompt?.number !== prompt.number;
      if (answeredInTime || prompt.kind === 'first-plan') return;
      closePrompt(run, effects, 'Expired');
      openPrompt(run, effects, {
        kind: 'lapsed',
        key: prompt.key,
        digest: '',
        blocks: ['Nobody answered in time. The run is parked, and keeps its locks.', ...accountOf(run)],
        choices: [
          { id: 'again', label: 'Ask again', style: 'primary', role: run.role },
          ...cancelChoice(run),
        ],
      });
    });
    if (answeredInTime) return;
    if (prompt.kind !== 'first-plan') throw new Park(MINUTE);
    const reason = 'Nobody confirmed the plan in time.';
    const blocks = [`${reason} Nothing was changed.`, 'To start over:', { code: this.claim.run.command }];
    throw new Stop('expired', { blocks }, { reason });
  }
}
