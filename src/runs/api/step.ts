import type { Block } from '../../common/blocks.ts';
import type { Refusal } from '../../common/errors.ts';
import type { Redact } from '../../common/redact.ts';
import type { Actor, Role } from '../../policy/roles.ts';
import type { Disruption } from './disruption.ts';
import type { Loss } from './loss.ts';
import type { Outcome } from './outcome.ts';

// `W` is the world: whatever steps act on.

/** Names a JSON value that a step stores for itself or for later steps of its phase. */
export interface Memo<T> {
  key: string;
  /** The same value for every machine's steps in a phase. */
  isShared?: boolean;
  readonly type?: T;
}

export interface Context<W> {
  world: W;
  runId: string;
  requester: Actor;
  /** Aborts on a cancel, a freeze, a shutdown, or when another worker has taken the run. */
  signal: AbortSignal;
  /** Where a file goes that a failure or a report attaches. It is in memory while the disk takes no writes. */
  folder(): string;
  redact: Redact;
  progress(text: string): void;
}

export interface Confirmation {
  /** The first is the question. What is destroyed is listed after it. */
  blocks: Block[];
  /** Starts with "Confirm". */
  label: string;
  /** Identities and stated consequences. If they differ when the work is due, it is asked again. */
  boundTo: unknown;
  destroys?: Loss[];
  /** Shown first, and bound like a loss. */
  warnings?: string[];
  /** Clusters that will be down. It then takes a typed name. */
  downtimeIn?: string[];
  typed?: string;
  role?: Role;
  /** The label of a button that skips the steps which it covers. */
  alternative?: string;
}

export interface Question {
  key: string;
  blocks: Block[];
  /** What it shows, by identity. An answer holds for these and for nothing else. */
  covers: string[];
  /** `cancel` cancels the run, and `confirm` is what `--yes` presses. */
  choices: { id: string; label: string; style: 'primary' | 'plain' | 'danger'; role?: Role }[];
}

/** Lets a machine tell a repeat from a new change, and a stale worker from the current one. */
export interface Ticket {
  id: string;
  fence: number;
}

/** A machine refuses a change that reaches it later than this after its ticket, and the run does not end before. */
export const TICKET_LIFE_MS = 10_000;

export interface StepContext<W> extends Context<W> {
  /** The id that this step's ticket will carry. */
  changeId: string;
  /** Set in an undo: why things are being put back. */
  undoing?: 'cancel' | 'refusal' | 'failure';
  /** The run is a rollback, or this phase's plan a repair. */
  isRepair: boolean;
  /** An earlier try of this step may have had an effect. */
  hasBegun(): boolean;
  /** The phase is past its point of no return. */
  isCommitted(): boolean;
  isDowntimeConfirmed(cluster: string): boolean;
  /**
   * Records the intent once more. Throws if the run has been cancelled or belongs to another worker. `above` is the
   * fencing number that the machine has.
   */
  ticket(above?: number): Promise<Ticket>;
  remember<T>(memo: Memo<T>, value: T | undefined): Promise<void>;
  recall<T>(memo: Memo<T>): T | undefined;
  /** Adds a line to the run's thread. */
  say(text: string): Promise<void>;
  /** Returns if this very thing has been confirmed. Otherwise parks the run; the step starts over later. */
  confirm(key: string, confirmation: Confirmation): Promise<void>;
  /** Parks the run. The step starts over once `answerTo` has the answer, which replaces any earlier one. */
  ask(question: Question): Promise<never>;
  /** Nothing if the answer has expired, or if its question did not show all of `covers`. */
  answerTo(key: string, covers: string[]): string | undefined;
}

/** The typed confirmation that a run of adjacent steps shares, described from fresh facts. */
export interface Consent<W> {
  key: string;
  /** What its remaining steps destroy is `declared`. That is added, unless it gives a fresher list. */
  describe(context: StepContext<W>, declared: Loss[]): Promise<Confirmation & { typed: string }>;
}

interface StepBasics<W> {
  /** Stable within a version of the runbook: a resumed run finds its place by it. */
  id: string;
  title: string;
  /** Looks at the world. Asked before every try, so that nothing is done twice. */
  isDone?(context: StepContext<W>): Promise<boolean>;
  /** A machine has taken this step's change, so all that is left is to wait for it. Nothing holds that back. */
  isUnderWay?(context: StepContext<W>): Promise<boolean>;
  /** The step's own last look. It refuses, settles the step, says "retry", or lets it go on. It changes nothing. */
  guard?(context: StepContext<W>): Promise<Outcome | undefined>;
  /** Without it, the step can't stop, restart or remove anything. On a step that only reads, it is an early check. */
  disrupts?: Disruption | ((context: StepContext<W>) => Disruption);
  act(context: StepContext<W>): Promise<Outcome>;
  /** Run if the phase fails or is cancelled once this step has begun, later steps' first, and each id once. */
  undo?: Step<W>[];
  /** How long "retry" and unreachable systems are put up with. */
  timeoutMs?: number | ((world: W) => number);
  /** Replaces the plain failure at the time-out. It may change things only if the step `makesSafe`. */
  onTimeout?(context: StepContext<W>, reason: string): Promise<Outcome>;
  /** Replaces a guard's refusal, once that stands. */
  onRefusal?(context: StepContext<W>, refusal: Refusal): Promise<Outcome>;
  /** Once begun, the run only goes forward, as after an irreversible step. */
  commits?: boolean;
  /** It only waits for what earlier steps brought about, so it can be cancelled even past the point of no return. */
  canBeLeft?: boolean;
  /**
   * Past the point of no return, a cancel is taken only from such a step or from its question, and puts nothing back.
   * The last message then says this.
   */
  ifLeft?: Block[];
  /** It ends a risk that earlier steps took, so no freeze, read-only setting or expired approval holds it back. */
  makesSafe?: boolean;
  /** Housekeeping that a freeze skips. */
  skipIfFrozen?: boolean;
  /** What carries on without Slipway once this step has begun. A freeze says so. */
  carriesOn?: string;
}

export type Step<W> = StepBasics<W> &
  (
    | { effect: 'read' | 'reversible'; consent?: Consent<W>; destroys?: Loss[] }
    | { effect: 'irreversible'; consent: Consent<W>; destroys: Loss[] }
  );
