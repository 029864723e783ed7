import { createHash } from 'node:crypto';
import { type Block, button } from '../../common/blocks.ts';
import { Failure } from '../../common/errors.ts';
import { MINUTE } from '../../common/time.ts';
import type { Policy } from '../../policy/policy.ts';
import { isSecondPerson, needsSecondPerson } from '../../policy/two-person.ts';
import { describeLosses, type Loss, lossKey } from '../api/loss.ts';
import type { Answer, Choice, Prompt, Run } from '../api/record.ts';
import { hasChangedAnything, isBoundToFinish, isRecovering } from '../api/status.ts';
import type { Confirmation, Question } from '../api/step.ts';
import type { Claim } from './claim.ts';
import { Cancelled, Park, Stop } from './interruptions.ts';
import { accountOf } from './reports.ts';
import { closePrompt, expireAnswers, isBlocking, openPrompt } from './transitions.ts';

type Confirms = NonNullable<Prompt['confirms']>;

/** What a plan says of its start, and the buttons that take the place of its own. */
export interface Timing {
  blocks: Block[];
  choices: (Pick<Choice, 'id' | 'label' | 'startAt' | 'overridesWindows'> & { role?: Choice['role'] })[];
}

const CARRY_ON = 'carry-on';

const digestOf = (value: unknown): string => createHash('sha256').update(JSON.stringify(value)).digest('hex');
const hasShown = (answer: Answer, items: string[]): boolean =>
  items.every((item) => answer.covers?.includes(item));
const downtimeKey = (cluster: string): string => `downtime in ${cluster}`;

type Consequences = Pick<Confirmation, 'destroys' | 'downtimeIn' | 'warnings'>;

function coveredBy({ destroys = [], downtimeIn = [], warnings = [] }: Consequences): string[] {
  return [...new Set([...destroys.map(lossKey), ...downtimeIn.map(downtimeKey), ...warnings])].sort();
}

/** The question stays first, since that is all that a notification shows. */
export function describeConfirmation({ blocks, destroys = [], warnings = [] }: Confirmation): Block[] {
  return [
    ...blocks.slice(0, 1),
    ...warnings.map((warning) => `⚠️ ${warning}`),
    ...describeLosses(destroys),
    ...blocks.slice(1),
  ];
}

export function cancelChoice(run: Run): Choice[] {
  return isBoundToFinish(run) || isRecovering(run)
    ? []
    : [{ id: 'cancel', label: 'Cancel', style: 'plain', role: run.role }];
}

/** Asks people, parks the run until they answer, and says whether an answer still holds. */
export class Approvals {
  constructor(
    private readonly claim: Claim,
    private readonly confirmWithinMs: number,
    private readonly policy: Policy,
  ) {}

  get #confirmations(): Answer[] {
    return Object.values(this.claim.run.answers).filter(
      ({ choice, confirms }) => confirms && choice === 'confirm',
    );
  }

  get hasConfirmedPlan(): boolean {
    return this.#confirmations.some(({ confirms }) => confirms === 'plan');
  }

  /** Whether the run's confirmations have shown all these. */
  haveShown(consequences: Consequences): boolean {
    const shown = new Set(this.#confirmations.flatMap(({ covers = [] }) => covers));
    return coveredBy(consequences).every((key) => shown.has(key));
  }

  /** What was chosen, unless the run has stood still since. */
  choiceAt(key: string): string | undefined {
    const answer = this.claim.run.answers[key];
    return answer?.isExpired ? undefined : answer?.choice;
  }

  answerTo(key: string, covers: string[]): string | undefined {
    const answer = this.claim.run.answers[key];
    return answer && hasShown(answer, covers) && this.#isFresh(answer) ? answer.choice : undefined;
  }

  /** Returns only if exactly this has been confirmed, lately, and by someone who may. */
  async confirm(key: string, confirmation: Confirmation, confirms: Confirms, timing?: Timing): Promise<void> {
    const { run } = this.claim;
    if (this.choiceAt(key) === 'leave')
      throw new Failure(
        `${run.answers[key]?.by.name} chose to leave things as they are, so nothing more was tried.`,
      );
    const {
      label,
      boundTo,
      alternative,
      role = run.role,
      typed = confirmation.downtimeIn?.[0],
    } = confirmation;
    const covers = coveredBy(confirmation);
    const digest = digestOf([boundTo, typed]);
    const earlier = run.answers[key]?.choice === 'confirm' ? run.answers[key] : undefined;
    const why = earlier && this.#whyAskAgain(earlier, digest, covers);
    if (earlier && !why) return;

    const isForSecondPerson = this.#needsSecondPerson(confirms);
    const wayOut = cancelChoice(run);
    const plain = (id: string, text: string): Choice => ({ id, label: text, style: 'plain', role: run.role });
    await this.#open({
      kind: confirms === 'plan' && key !== CARRY_ON && !hasChangedAnything(run) ? 'first-plan' : 'question',
      key,
      confirms,
      digest,
      boundTo,
      covers,
      blocks: [
        ...(why ? [`🔁 ${why} Look again.`, ''] : []),
        ...(isForSecondPerson ? [`👥 Someone other than ${run.requester.name} must confirm this.`] : []),
        ...describeConfirmation(confirmation),
        ...(timing?.blocks ?? []),
      ],
      choices: [
        ...(timing?.choices ?? [{ id: 'confirm', label }]).map(
          (own, index): Choice => ({
            style: typed ? 'danger' : index === 0 ? 'primary' : 'plain',
            role,
            typed,
            needsSecondPerson: isForSecondPerson,
            ...own,
          }),
        ),
        ...(alternative ? [plain('decline', alternative)] : []),
        ...(wayOut.length > 0 ? wayOut : [plain('leave', 'Leave it')]),
      ],
    });
  }

  /** Returns if a confirmation still stands behind the run. Otherwise asks whether it may carry on. */
  async requireStanding(next: string, stillToLose: Loss[]): Promise<void> {
    if (this.#confirmations.some((answer) => !answer.isExpired && this.#isByWhoMay(answer))) return;
    const confirmation = {
      blocks: [
        { heading: 'Carry on with this run?' },
        'It has stood still since it was confirmed, so that confirmation has expired.',
        `Next: ${next}`,
        ...accountOf(this.claim.run),
      ],
      label: 'Confirm and carry on',
      destroys: stillToLose,
      typed: this.#confirmations.find(({ confirms, typed }) => confirms === 'plan' && typed)?.typed,
      boundTo: { next },
    };
    await this.confirm(CARRY_ON, confirmation, 'plan');
  }

  promptFor(kind: Prompt['kind'], { key, blocks, covers, choices }: Question): Omit<Prompt, 'number'> {
    return {
      kind,
      key,
      digest: '',
      covers,
      blocks,
      choices: choices.map((choice) => ({
        ...choice,
        role: choice.role ?? this.claim.run.role,
        // A red button goes beyond what the plan said.
        needsSecondPerson: choice.style === 'danger' && this.#needsSecondPerson('step'),
      })),
    };
  }

  ask(question: Question): Promise<never> {
    return this.#open(this.promptFor('question', question));
  }

  /** Parks again while a question is open, and deals with whatever has run out since a worker last had the run. */
  async catchUp(): Promise<void> {
    const { prompt, workedAt } = this.claim.run;
    if (prompt && isBlocking(prompt)) await this.#waitFor(prompt);
    else if (Date.now() - workedAt > this.confirmWithinMs)
      await this.claim.write((run) => run.workedAt === workedAt && expireAnswers(run));
  }

  #needsSecondPerson(confirms: Confirms | undefined): boolean {
    return needsSecondPerson(
      this.policy.twoPersonRule(this.claim.run.scope.clusters),
      confirms === 'irreversible',
    );
  }

  #isFresh({ isExpired, at, dueAt = at }: Answer): boolean {
    return !isExpired && Date.now() - dueAt < this.confirmWithinMs;
  }

  /** The rule may have become stricter since the click. */
  #isByWhoMay({ confirms, by }: Answer): boolean {
    return !this.#needsSecondPerson(confirms) || isSecondPerson(by, this.claim.run.requester);
  }

  #whyAskAgain(earlier: Answer, digest: string, covers: string[]): string | undefined {
    if (!this.#isFresh(earlier)) return 'That confirmation has expired.';
    if (earlier.digest !== digest || !hasShown(earlier, covers))
      return 'Things have changed since that was confirmed.';
    return this.#isByWhoMay(earlier) ? undefined : 'The two-person rule now applies.';
  }

  async #open(prompt: Omit<Prompt, 'number'>): Promise<never> {
    await this.claim.write((run, effects) => {
      if (run.cancelledBy && !isRecovering(run)) throw new Cancelled();
      // Nobody should queue behind a plan that may never be confirmed.
      if (prompt.kind === 'first-plan') effects.releaseLocks();
      openPrompt(run, effects, { ...prompt, expiresAt: Date.now() + this.confirmWithinMs });
    });
    throw new Park(this.confirmWithinMs);
  }

  async #waitFor(prompt: Prompt): Promise<void> {
    const leftMs = (prompt.expiresAt ?? Number.POSITIVE_INFINITY) - Date.now();
    if (leftMs > 0) throw new Park(leftMs);

    let answeredInTime = false;
    await this.claim.write((run, effects) => {
      answeredInTime = run.prompt?.number !== prompt.number;
      if (answeredInTime || prompt.kind === 'first-plan') return;
      const wayOut = cancelChoice(run);
      closePrompt(run, effects, 'Expired');
      expireAnswers(run);
      openPrompt(run, effects, {
        kind: 'lapsed',
        key: prompt.key,
        digest: '',
        blocks: ['Nobody answered in time. The run is parked, and keeps its locks.', ...accountOf(run)],
        choices: [{ id: 'again', label: 'Ask again', style: 'primary', role: run.role }, ...wayOut],
      });
    });
    if (answeredInTime) return;
    if (prompt.kind !== 'first-plan') throw new Park(MINUTE);
    const reason = 'Nobody confirmed the plan in time.';
    const blocks = [`${reason} Nothing was changed.`, button('Start over', this.claim.run.command)];
    throw new Stop('expired', { blocks }, { reason });
  }
}
