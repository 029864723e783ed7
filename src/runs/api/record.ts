import type { Block } from '../../common/blocks.ts';
import { UsageError } from '../../common/errors.ts';
import type { Actor, Role } from '../../policy/roles.ts';

/** Raise it, and add a migration to `decodeRun`, whenever the stored shape changes. */
export const RUN_FORMAT = 1;

const END_STATES = ['succeeded', 'refused', 'failed', 'rolled-back', 'cancelled', 'expired'] as const;
export type EndState = (typeof END_STATES)[number];
export type RunState = 'queued' | 'running' | 'waiting' | 'needs-attention' | EndState;

/** A read answers in place and is soon forgotten. A change gets a card and a thread, and is listed. */
export type RunKind = 'read' | 'change';
export type Effect = 'read' | 'reversible' | 'irreversible';

export interface StepRecord {
  id: string;
  title: string;
  effect: Effect;
  status: 'pending' | 'started' | 'done' | 'skipped' | 'warned' | 'failed';
  /** When its intent was first recorded. Absent if it never acted. */
  begunAt?: number;
  note?: string;
}

/** Why a run left its planned path. */
export interface Trouble {
  kind: 'cancel' | 'refusal' | 'failure';
  reason: string;
  details: Block[];
  attachment?: string;
}

export interface PhaseRecord {
  id: string;
  status: 'planning' | 'running' | 'recovering' | 'recovered' | 'finished';
  facts: unknown;
  locks: string[];
  disturbs: string[];
  steps: StepRecord[];
  recovery: StepRecord[];
  memos: Record<string, unknown>;
  trouble?: Trouble;
}

export interface Choice {
  /** `cancel` cancels the run, and `confirm` is what `--yes` presses. */
  id: string;
  label: string;
  style: 'primary' | 'plain' | 'danger';
  role: Role;
  /** The name that must be typed for the choice to count. */
  typed?: string;
  /** Under the two-person rule, the requester may not press it. */
  needsSecondPerson?: boolean;
}

export interface Prompt {
  /** Counts up within the run, so that an old button never answers a new question. */
  number: number;
  /** The run goes on beside a `take-over` or an `offer`. The other kinds stop it. */
  kind: 'first-plan' | 'question' | 'lapsed' | 'take-over' | 'offer';
  key: string;
  /** A hash of the identities and consequences that an answer is bound to. */
  digest: string;
  /** Those identities themselves, for the journal. */
  boundTo?: unknown;
  blocks: Block[];
  choices: Choice[];
  expiresAt?: number;
}

export interface Answer {
  choice: string;
  digest: string;
  boundTo?: unknown;
  by: Actor;
  at: number;
}

export interface BoardRow {
  label: string;
  phase: string;
  /** The phase that takes it back, if it comes to that. */
  undo?: string;
}

export interface Report {
  blocks: Block[];
  attachment?: string;
}

export interface Run {
  format: typeof RUN_FORMAT;
  id: string;
  runbook: string;
  runbookVersion: number;
  kind: RunKind;
  /** Allowed on a read-only or frozen cluster, and with no confirmation. */
  harmless: boolean;
  /** The full text of the command. */
  command: string;
  title: string;
  cluster?: string;
  input: unknown;
  dryRun: boolean;
  /** The least role that may confirm, cancel or resume it. */
  role: Role;
  requester: Actor;
  /** Where it is drawn in Discord. */
  channel?: { id: string; isThread: boolean };
  state: RunState;
  createdAt: number;
  endedAt?: number;
  /** The one worker whose writes the store accepts. */
  owner?: string;
  /** Counts resumes by a person, after which a change that failed on a machine may be tried again. */
  attempt: number;
  phases: PhaseRecord[];
  prompt?: Prompt;
  promptCount: number;
  answers: Record<string, Answer>;
  cancelledBy?: Actor;
  /** For a run that goes machine by machine: a line for each, drawn from its phases. */
  board?: BoardRow[];
  /** Asked for by a person, and heeded before the next machine. */
  hold?: { wish: 'pause' | 'stop'; by: Actor };
  /** Set once a step has begun from which there is no way back, until its phase is finished. */
  committed: boolean;
  /** One line about what is happening right now. */
  activity?: string;
  queuedBehind?: string;
  report?: Report;
  result?: unknown;
  /** It stopped because a target that only the cluster could check does not exist. */
  badTarget?: boolean;
}

export type RunEvent =
  | { type: 'line'; text: string }
  | { type: 'prompt'; prompt: Prompt }
  | { type: 'prompt-closed'; number: number; text: string }
  | { type: 'stop'; state: RunState; report: Report };

export type StoredEvent = RunEvent & { sequence: number; at: number };

/** A scheduled run is routine: it is listed and drawn only if it ends badly. */
export function isQuiet(run: Run): boolean {
  return run.requester.via === 'schedule' && (run.state === 'succeeded' || !hasStopped(run));
}

export function hasEnded(run: Pick<Run, 'state'>): boolean {
  return END_STATES.some((state) => state === run.state);
}

/** Ended, or going nowhere until a person resumes or cancels it. */
export function hasStopped(run: Pick<Run, 'state'>): boolean {
  return hasEnded(run) || run.state === 'needs-attention';
}

export function isRecovering(run: Run): boolean {
  return run.phases.some((phase) => phase.status === 'recovering');
}

export function isSettled(step: StepRecord): boolean {
  return step.status === 'done' || step.status === 'skipped' || step.status === 'warned';
}

export function hasActed(step: StepRecord): boolean {
  return step.effect !== 'read' && step.begunAt !== undefined && step.status !== 'skipped';
}

export function hasChangedAnything(run: Run): boolean {
  return run.phases.some((phase) => phase.steps.some(hasActed));
}

export class NewerFormat extends UsageError {}

export function decodeRun(json: string): Run {
  const run: Run = JSON.parse(json);
  if (run.format !== RUN_FORMAT) {
    throw new NewerFormat(
      `Run ${run.id} is stored in format ${run.format}, and this release reads format ${RUN_FORMAT}. Upgrade Slipway.`,
    );
  }
  return run;
}
