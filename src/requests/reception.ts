import { type Actor, holds, requireRole } from '../access/roles.ts';
import { raise, UsageError } from '../common/errors.ts';
import { normalise, unknownName } from '../common/names.ts';
import { SECOND, withDeadline } from '../common/time.ts';
import type { NewRun } from '../runs/desk.ts';
import type { Command, Given, Suggestion, Values } from './command.ts';
import { formatCommand } from './command-text.ts';

const LONGEST_VALUE = 200;
const MOST_SUGGESTIONS = 25;
const SUGGEST_WITHIN_MS = 1.5 * SECOND;

function tidy(values: Values): Values {
  return Object.fromEntries(
    Object.entries(values).map(([name, value]) => {
      if (typeof value !== 'string') return [name, value];
      if (value.length > LONGEST_VALUE)
        throw new UsageError(`${name} is longer than ${LONGEST_VALUE} characters.`);
      return [name, value.trim() || undefined];
    }),
  );
}

function givenFrom(values: Values): Given {
  const optional = (name: string): string | undefined => values[name]?.toString();
  return {
    optional,
    text: (name) => optional(name) ?? raise(new UsageError(`${name} is missing.`)),
    flag: (name) => values[name] === true,
  };
}

/** The one way from a command to a run, so that every front end gets the same checks. */
export class Reception<W> {
  constructor(
    readonly commands: readonly Command<W>[],
    private readonly world: W,
  ) {}

  prepare(name: string, rawValues: Values, requester: Actor): NewRun {
    requireRole(requester, 'viewer', 'Slipway');
    const command =
      this.#find(name) ??
      raise(
        unknownName(
          'command',
          name,
          this.commands.map((known) => known.name),
        ),
      );
    requireRole(requester, command.role, `/${name}`);
    const values = tidy(rawValues);
    const given = givenFrom(values);
    const { runbook, input, cluster } = command.start(given, this.world, requester);
    return {
      runbook: runbook.name,
      runbookVersion: runbook.version,
      kind: runbook.kind,
      command: formatCommand(command, values),
      title: runbook.title(input),
      cluster,
      input,
      dryRun: given.flag('dry-run'),
      role: command.role,
      requester,
    };
  }

  /** Empty for someone who may not run the command, and when the answer would come too late. */
  async suggest(name: string, optionName: string, values: Values, actor: Actor): Promise<Suggestion[]> {
    const command = this.#find(name);
    const option = command?.options.find((candidate) => candidate.name === optionName);
    if (!command || !option || !holds(actor, command.role)) return [];
    const lookUp = async (): Promise<Suggestion[]> =>
      (await option.suggest?.(this.world, tidy(values))) ?? [];
    const all = await withDeadline(lookUp(), SUGGEST_WITHIN_MS, 'Autocomplete').catch(() => []);
    const typed = normalise(String(values[optionName] ?? ''));
    return all
      .filter(({ value, label }) => normalise(`${value} ${label ?? ''}`).includes(typed))
      .slice(0, MOST_SUGGESTIONS);
  }

  #find(name: string): Command<W> | undefined {
    return this.commands.find((command) => command.name === name);
  }
}
