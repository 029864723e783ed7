import { createHash } from 'node:crypto';
import type { Block } from '../common/blocks.ts';
import { MINUTE } from '../common/time.ts';
import type { Claim } from './claim.ts';
import { Cancelled, Park, Stop } from './interruptions.ts';
import { type Choice, hasChangedAnything, type Prompt, type Run } from './record.ts';
import { accountOf } from './reports.ts';
import type { Confirmation, Question } from './runbook.ts';
import { closePrompt, isBlocking, openPrompt } from './transitions.ts';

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

/** Asks people, and parks the run until they answer. */
export class Approvals {
  constructor(
    private readonly claim: Claim,
    private readonly confirmWithinMs: number,
  ) {}

  /** Returns only if exactly this has been confirmed. */
  async confirm(key: string, confirmation: Confirmation, kind: 'first-plan' | 'question'): Promise<void> {
    const { run } = this.claim;
    const { label, typed, alternative, role = run.role } = confirmation;
    const digest = digestOf([confirmation.boundTo, typed]);
    const earlier = run.answers[key];
    if (earlier?.digest === digest && earlier.choice === 'confirm') return;
    const preface: Block[] = earlier
      ? ['🔁 Things have changed since that was confirmed. Look again.', '']
      : [];
    await this.#open({
      kind,
      key,
      digest,
      blocks: [...preface, ...confirmation.blocks],
      choices: [
        { id: 'confirm', label, style: typed ? 'danger' : 'primary', role, typed },
        ...(alternative
          ? [{ id: 'decline', label: alternative, style: 'plain' as const, role: run.role }]
          : []),
        ...cancelChoice(run),
      ],
    });
  }

  ask(question: Question): Promise<never> {
    return this.#open(promptFor('question', question, this.claim.run));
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
