import type { Actor, Role } from '../policy/roles.ts';
import type { Runbook } from '../runs/api/phase.ts';

export interface Suggestion {
  value: string;
  label?: string;
  /** It is shown only to those who may run the command there. */
  cluster: string | undefined;
}

export interface Option<W> {
  name: string;
  description: string;
  /** Text, unless it is a flag. */
  isFlag?: boolean;
  required?: boolean;
  /** Everything that could go here, given the other options so far. The dispatcher filters it by what was typed. */
  suggest?(world: W, given: Values): Suggestion[] | Promise<Suggestion[]>;
}

export type Values = Record<string, string | boolean | undefined>;

/** Checked values, by option name. */
export interface Given {
  /** A required option. */
  text(name: string): string;
  optional(name: string): string | undefined;
  flag(name: string): boolean;
}

interface Start<W> {
  runbook: Runbook<W>;
  input: unknown;
  cluster?: string;
  /** For a command that shows to all, and with some option changes. */
  role?: Role;
}

/** How a command turns into a run. */
export interface Action<W> {
  /** Every runbook that it may start. A worker knows no others. */
  runbooks: Runbook<W>[];
  /** Checks the targets against the config, throwing a `UsageError`. It must not wait for anything. */
  start(given: Given, world: W, requester: Actor): Start<W>;
}

/** A slash command, free of any front end. */
export interface Command<W> {
  /** `deploy`, or with a subcommand, `etcd status`. */
  name: string;
  description: string;
  role: Role;
  /** The answer is about the caller, so nobody else is shown it. */
  isPrivate?: boolean;
  /** Required ones first. A flag named `dry-run` makes the run stop at its plan, and `at` schedules it. */
  options: Option<W>[];
  action: Action<W>;
  /** The page of the manual that says more, such as `nodes.md#drain`. */
  docs?: string;
}

/** Pairs a runbook with an input of its own type. */
export function starts<W, Input>(
  runbook: Runbook<W, Input>,
  targetOf: (given: Given, world: W, requester: Actor) => { input: Input; cluster?: string },
): Action<W> {
  return { runbooks: [runbook], start: (...request) => ({ runbook, ...targetOf(...request) }) };
}

export function runbooksOf<W>(commands: readonly Command<W>[]): Runbook<W>[] {
  return [...new Set(commands.flatMap(({ action }) => action.runbooks))];
}
