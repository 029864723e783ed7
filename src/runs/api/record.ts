import { z } from 'zod';
import { blocksSchema as blocks } from '../../common/block-schema.ts';
import { ROLES } from '../../policy/roles.ts';

// A run and its events, as they are stored.

/** Raise it, and add a migration to `store/formats.ts`, whenever the stored shape changes. */
export const RUN_FORMAT = 2;

export const END_STATES = ['succeeded', 'refused', 'failed', 'rolled-back', 'cancelled', 'expired'] as const;
const state = z.enum(['queued', 'running', 'waiting', 'needs-attention', ...END_STATES]);
export type RunState = z.output<typeof state>;

/** A read answers in place and is soon forgotten. A change gets a card and a thread, and is listed. */
const kind = z.enum(['read', 'change']);
export type RunKind = z.output<typeof kind>;

const names = z.array(z.string());
const json = z.unknown().optional();
const role = z.enum(ROLES);

const actor = z.object({
  via: z.enum(['discord', 'terminal', 'schedule']),
  id: z.string(),
  name: z.string(),
  rights: z.array(z.object({ role, clusters: names.optional() })),
});

const step = z.object({
  id: z.string(),
  title: z.string(),
  effect: z.enum(['read', 'reversible', 'irreversible']),
  status: z.enum(['pending', 'started', 'done', 'skipped', 'warned', 'failed']),
  /** When its intent was first recorded. Absent if it never acted. */
  begunAt: z.number().optional(),
  note: z.string().optional(),
  carriesOn: z.string().optional(),
  canBeLeft: z.boolean().optional(),
});
export type StepRecord = z.output<typeof step>;

/** Why a run left its planned path. */
const trouble = z.object({
  kind: z.enum(['cancel', 'refusal', 'failure']),
  reason: z.string(),
  details: blocks,
  attachment: z.string().optional(),
  /** The Nodes whose etcd members must come back first. */
  away: names.optional(),
  /** The outcome in the runbook's words. `details` then says what state things are in. */
  headline: z.string().optional(),
});
export type Trouble = z.output<typeof trouble>;

const phase = z.object({
  id: z.string(),
  status: z.enum(['planning', 'running', 'recovering', 'recovered', 'finished']),
  /** The runbook's own, in the shape of its version. */
  facts: json,
  needsConfirmation: z.boolean().optional(),
  isRepair: z.boolean().optional(),
  disturbs: names,
  steps: z.array(step),
  recovery: z.array(step),
  memos: z.record(z.string(), z.unknown()),
  trouble: trouble.optional(),
  /** It was cancelled past its point of no return, and nothing was put back. */
  wasLeft: z.boolean().optional(),
});
export type PhaseRecord = z.output<typeof phase>;

const choice = z.object({
  id: z.string(),
  label: z.string(),
  style: z.enum(['primary', 'plain', 'danger']),
  role,
  /** Clusters where the role is needed too, beyond those that the run touches. */
  otherClusters: names.optional(),
  /** The name that must be typed for the choice to count. */
  typed: z.string().optional(),
  /** Under the two-person rule, the requester may not press it. */
  needsSecondPerson: z.boolean().optional(),
  /** A confirmation for later. */
  startAt: z.number().optional(),
  overridesWindows: z.boolean().optional(),
});
export type Choice = z.output<typeof choice>;

/** What an answer takes over from its prompt. */
const terms = z.object({
  /** Absent for a question that is no confirmation. */
  confirms: z.enum(['plan', 'step', 'irreversible']).optional(),
  /** A hash of the identities and consequences that a confirmation is bound to. */
  digest: z.string(),
  /** Those identities themselves, for the journal. */
  boundTo: json,
  /** The losses, downtime or other things that were shown. */
  covers: names.optional(),
});

const prompt = terms.extend({
  /** Counts up within the run, so that an old button never answers a new question. */
  number: z.number(),
  /** The run goes on beside a `take-over` or an `offer`. The other kinds stop it. */
  kind: z.enum(['first-plan', 'question', 'lapsed', 'take-over', 'offer']),
  key: z.string(),
  blocks,
  choices: z.array(choice),
  expiresAt: z.number().optional(),
});
export type Prompt = z.output<typeof prompt>;

const answer = terms.extend({
  choice: z.string(),
  typed: z.string().optional(),
  by: actor,
  at: z.number(),
  /** It was given for later, and counts as given at this time. */
  dueAt: z.number().optional(),
  /** The run has stood still since, or has been resumed from `needs-attention`. */
  isExpired: z.boolean().optional(),
});
export type Answer = z.output<typeof answer>;

const boardRow = z.object({
  label: z.string(),
  phase: z.string(),
  /** The phase that takes it back, if it comes to that. */
  undo: z.string().optional(),
});
export type BoardRow = z.output<typeof boardRow>;

const report = z.object({ headline: z.string().optional(), blocks, attachment: z.string().optional() });
export type Report = z.output<typeof report>;

export const runSchema = z.object({
  format: z.literal(RUN_FORMAT),
  id: z.string(),
  runbook: z.string(),
  runbookVersion: z.number(),
  kind,
  /** Allowed on a read-only or frozen cluster, and with no confirmation. */
  harmless: z.boolean(),
  /** It is the way back, so no fault of the state folder's stops it. */
  isRollback: z.boolean().optional(),
  /** The full text of the command. */
  command: z.string(),
  title: z.string(),
  /** The cluster that it is shown under. */
  cluster: z.string().optional(),
  /** What follows from all that its phases have touched so far. */
  scope: z.object({ clusters: names, machines: names, locks: names }),
  input: json,
  dryRun: z.boolean(),
  /** The time that its command named. */
  at: z.number().optional(),
  /** It sleeps until then, and holds no lock. */
  scheduledFor: z.number().optional(),
  /** An admin has let it run outside the maintenance windows. */
  overridesWindows: z.boolean().optional(),
  /** The least role that may confirm, cancel or resume it. */
  role,
  requester: actor,
  /** Where it is drawn in Discord. */
  channel: z.object({ id: z.string(), isThread: z.boolean() }).optional(),
  state,
  createdAt: z.number(),
  /** When it last moved, or was answered. Its answers expire once it has stood still for too long. */
  workedAt: z.number(),
  endedAt: z.number().optional(),
  /** The one worker whose writes the store accepts. */
  owner: z.string().optional(),
  /** Counts resumes by a person, after which a change that failed on a machine may be tried again. */
  attempt: z.number(),
  phases: z.array(phase),
  prompt: prompt.optional(),
  promptCount: z.number(),
  answers: z.record(z.string(), answer),
  cancelledBy: actor.optional(),
  /** For a run that goes machine by machine: a line for each, drawn from its phases. */
  board: z.array(boardRow).optional(),
  /** Made by a person, and heeded before the next machine. */
  pauseRequest: z.object({ action: z.enum(['pause', 'stop']), by: actor }).optional(),
  /** Set once a step has begun from which there is no way back, until its phase is finished. */
  committed: z.boolean(),
  /** Steps past the point of no return are following one another, and a freeze must not come between them. */
  isFinishing: z.boolean().optional(),
  /** Until then, a machine would still start the last change that was sent to it. */
  ticketValidUntil: z.number().optional(),
  /** One line about what is happening right now. */
  activity: z.string().optional(),
  queuedBehind: z.string().optional(),
  /** A freeze or another restriction keeps it from its next change. */
  isHeld: z.boolean().optional(),
  report: report.optional(),
  result: json,
  /** It stopped because a target that only the cluster could check does not exist. */
  badTarget: z.boolean().optional(),
});
export type Run = z.output<typeof runSchema>;

export const eventSchema = z.discriminatedUnion('type', [
  z.object({ type: z.literal('line'), text: z.string(), machine: z.string().optional() }),
  z.object({ type: z.literal('prompt'), prompt }),
  z.object({ type: z.literal('prompt-closed'), number: z.number(), text: z.string() }),
  z.object({ type: z.literal('stop'), state, report }),
]);
export type RunEvent = z.output<typeof eventSchema>;
export type StoredEvent = RunEvent & { sequence: number; at: number };
