import type { z } from 'zod';
import type { Block } from '../../common/blocks.ts';
import type { Refusal } from '../../common/errors.ts';
import type { Redact } from '../../common/redact.ts';
import type { Actor, Role } from '../../policy/roles.ts';
import type { BoardRow, Choice, RunKind, StepRecord } from './record.ts';

// The vocabulary that runbooks are written in. `W` is the world: whatever steps act on.

export type Outcome =
  | { status: 'done' | 'skipped' | 'warned'; note?: string }
  | { status: 'not-yet'; reason: string; parkMs?: number; offer?: Question; refusal?: Refusal };

export const done = (note?: string): Outcome => ({ status: 'done', note });
/** With no note, nobody is told. */
export const skipped = (note?: string): Outcome => ({ status: 'skipped', note });
export const warned = (note: string): Outcome => ({ status: 'warned', note });
/** The step is tried again shortly, until its patience runs out. */
export const retry = (reason: string): Outcome => ({ status: 'not-yet', reason });
/** A guard says no, but may well say yes after an election. It gets a while, and then the refusal stands. */
export const retryThenRefuse = (refusal: Refusal): Outcome => ({
  status: 'not-yet',
  reason: refusal.message,
  refusal,
});
/** The job is parked, which frees the worker, and the step is tried again after `parkMs` or once `offer` is taken. */
export const requeueAfter = (reason: string, parkMs: number, offer?: Question): Outcome => ({
  status: 'not-yet',
  reason,
  parkMs,
  offer,
});

/** Names a JSON value that a step stores for itself or for later steps of its phase. */
export interface Memo<T> {
  key: string;
  readonly type?: T;
}

export interface Context<W> {
  world: W;
  runId: string;
  requester: Actor;
  /** Aborts on a cancel, a shutdown, or when another worker has taken the run. */
  signal: AbortSignal;
  /** Where a file goes that a failure or a report attaches. */
  folder: string;
  redact: Redact;
  progress(text: string): void;
}

export interface Confirmation {
  blocks: Block[];
  /** Starts with "Confirm". */
  label: string;
  /** Identities and stated consequences. If they differ when the work is due, it is asked again. */
  boundTo: unknown;
  typed?: string;
  role?: Role;
  /** The label of a button that goes on without it. The step's `isDone` sees that as the answer `decline`. */
  alternative?: string;
}

export interface Question {
  key: string;
  blocks: Block[];
  choices: (Omit<Choice, 'role'> & { role?: Role })[];
}

/** Lets a machine tell a repeat from a new change, and a stale worker from the current one. */
export interface Ticket {
  id: string;
  fence: number;
}

export interface StepContext<W> extends Context<W> {
  /** The id that this step's ticket will carry. */
  changeId: string;
  /** Records the intent once more. Throws if the run has been cancelled or belongs to another worker. */
  ticket(): Promise<Ticket>;
  remember<T>(memo: Memo<T>, value: T): Promise<void>;
  recall<T>(memo: Memo<T>): T | undefined;
  /** Adds a line to the run's thread. */
  say(text: string): Promise<void>;
  /** Returns if this very thing has been confirmed. Otherwise parks the run; the step starts over later. */
  confirm(key: string, confirmation: Confirmation): Promise<void>;
  /** Parks the run. The step starts over once `answerTo` has the answer, which replaces any earlier one. */
  ask(question: Question): Promise<never>;

  answerTo(key: string): string | undefined;
}

/** The typed confirmation that a run of adjacent steps shares, described from fresh facts. */
export interface Consent<W> {
  key: string;
  describe(context: StepContext<W>): Promise<Confirmation & { typed: string }>;
}

interface StepBasics<W> {
  /** Stable across releases: a resumed run finds its place by it. */
  id: string;
  title: string;
  /** Looks at the world. Asked before every try, so that nothing is done twice. */
  isDone?(context: StepContext<W>): Promise<boolean>;
  /** The last look before the intent is recorded. It refuses, says "not yet", or lets the step go on. */
  guard?(context: StepContext<W>): Promise<Outcome | undefined>;
  act(context: StepContext<W>): Promise<Outcome>;
  /** How long "not yet" and unreachable systems are put up with. */
  timeoutMs?: number;
  /** Replaces the plain failure when patience runs out. */
  onTimeout?(context: StepContext<W>, reason: string): Promise<Outcome>;
  /** Once begun, the run only goes forward, as after an irreversible step. */
  commits?: boolean;
}

export type Step<W> = StepBasics<W> &
  ({ effect: 'read' | 'reversible'; consent?: Consent<W> } | { effect: 'irreversible'; consent: Consent<W> });

export interface Plan extends Confirmation {
  locks: string[];
  /** Nodes that the run takes down on purpose, or `*` for the whole cluster. The watch keeps quiet about them. */
  disturbs?: string[];
}

export interface Phase<W, Facts> {
  id: string;
  /** Returns JSON. Throws a `Refusal` when a guard says no. */
  observe(context: Context<W>): Promise<Facts>;
  /** What must be confirmed first. Nothing means that there is nothing to confirm. */
  plan?(facts: Facts): Plan | undefined;
  /** For a phase that has no plan of its own: see `Plan`. */
  disturbs?(facts: Facts): string[];
  steps(facts: Facts): Step<W>[];
  recovery?(facts: Facts, hasBegun: (stepId: string) => boolean): Step<W>[];
}

export interface FinishedPhase<Facts> {
  facts: Facts;
  steps: StepRecord[];
  recall<T>(memo: Memo<T>): T | undefined;
}

export interface RunContext<W> extends Context<W> {
  /** Carries out a phase, or returns at once if an earlier worker finished it. */
  phase<Facts>(phase: Phase<W, Facts>): Promise<FinishedPhase<Facts>>;
  /** Puts a line for each machine on the card, and lets people pause or stop the run before each row's phase. */
  showBoard(rows: BoardRow[]): Promise<void>;
}

export interface Conclusion {
  blocks: Block[];
  result: unknown;
  attachment?: string;
}

export interface Runbook<W, Input = unknown> {
  name: string;
  /** Raise it when stored facts or step ids change: a run of another version stops instead of guessing. */
  version: number;
  kind: RunKind;
  /** Allowed on a read-only cluster. Reads always are. */
  harmless?: boolean;
  input: z.ZodType<Input>;
  title(input: Input): string;
  /** Replayed from the top on every resume, so a change keeps all its effects inside phases. */
  run(run: RunContext<W>, input: Input): Promise<Conclusion>;
  /** The command to type after a bad end. The default is the same command again. */
  next?(input: Input): string;
}
