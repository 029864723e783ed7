import { parseClockTime } from '../common/clock-time.ts';
import { messageOf, raise, UsageError } from '../common/errors.ts';
import { formatDuration, truncate } from '../common/format.ts';
import { normalise, unknownName } from '../common/names.ts';
import { SECOND, withDeadline } from '../common/time.ts';
import { RateLimit } from '../policy/rate-limit.ts';
import { type Actor, holds, requireRole } from '../policy/roles.ts';
import type { NewRun, RunClient } from '../runs/client.ts';
import type { Journal } from '../state/journal.ts';
import type { Command, Given, Suggestion, Values } from './command.ts';
import { formatCommand, type KnownNames, parseCommand } from './command-text.ts';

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

interface Origin {
  /** The same for a request that is delivered twice. */
  requestId: string;
  channel: NewRun['channel'];
  /** Called once the checks have passed, before anything is waited for. */
  onAccepted?(kind: NewRun['kind']): void;
}

type Submitted = Pick<NewRun, 'kind' | 'title'> & { id: string; isRepeat: boolean };

/** The one way from a command to a run, so that every front end gets the same checks. */
export class CommandDispatcher<W> {
  readonly #commands: RateLimit;
  readonly #refusals: RateLimit;

  constructor(
    readonly commands: readonly Command<W>[],
    private readonly world: W,
    private readonly parts: {
      client: RunClient;
      journal: Journal;
      commandsPerMinute: number;
      knownNames: KnownNames;
      timeZoneOf(cluster: string | undefined): string;
    },
  ) {
    this.#commands = new RateLimit(parts.commandsPerMinute);
    this.#refusals = new RateLimit(parts.commandsPerMinute);
  }

  /** Starts the run, or journals why not and throws that. A change is drawn in `channel`. */
  async submit(
    name: string,
    values: Values,
    requester: Actor,
    { requestId, channel, onAccepted }: Origin,
  ): Promise<Submitted> {
    try {
      const request = this.#prepare(name, values, requester);
      // A freeze must get through, however much its sender has typed.
      const waitMs = name === 'freeze' ? 0 : this.#commands.waitFor(requester.id);
      if (waitMs > 0)
        throw new UsageError(
          `That is over the limit of ${this.#commands.perMinute} commands a minute. Try again in ${formatDuration(Math.max(SECOND, waitMs))}.`,
        );
      onAccepted?.(request.kind);
      const submitted = await this.parts.client.submit(
        request.kind === 'change' ? { ...request, channel } : request,
        requestId,
      );
      return { ...submitted, kind: request.kind, title: request.title };
    } catch (error) {
      await this.recordRefusal(requester, this.format(name, values), error);
      throw error;
    }
  }

  /** A command that comes as one line, from a terminal or a button. */
  parse(text: string): { name: string; values: Values } {
    const { command, values } = parseCommand(text, this.commands, this.parts.knownNames);
    return { name: command.name, values };
  }

  /** The command as it would be typed. */
  format(name: string, values: Values): string {
    return formatCommand(this.#find(name) ?? { name, options: [] }, values);
  }

  /** Within an allowance of its own, so that a stranger can't fill the disk. */
  async recordRefusal(by: Actor, attempt: string, error: unknown, run?: string): Promise<void> {
    if (this.#refusals.waitFor(by.id) > 0) return;
    await this.parts.journal.record({
      type: 'refusal',
      by,
      run,
      text: truncate(attempt, 1000),
      details: truncate(messageOf(error), 1000),
    });
  }

  #prepare(name: string, rawValues: Values, requester: Actor): NewRun {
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
    const {
      runbook,
      input,
      cluster,
      role = command.role,
    } = command.action.start(given, this.world, requester);
    requireRole(requester, role, `/${name}`, cluster);
    const at = given.optional('at');
    return {
      runbook: runbook.name,
      runbookVersion: runbook.version,
      kind: runbook.kind,
      harmless: runbook.harmless ?? false,
      isRollback: runbook.isRollback?.(input),
      command: formatCommand(command, values),
      title: runbook.title(input),
      cluster,
      input,
      dryRun: given.flag('dry-run'),
      at: at === undefined ? undefined : parseClockTime(at, this.parts.timeZoneOf(cluster)),
      role,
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
    // A list is suggested with no spaces after its commas.
    const typed = normalise(String(values[optionName] ?? '')).replace(/\s*,\s*/g, ',');
    return all
      .filter(({ cluster }) => holds(actor, command.role, cluster))
      .filter(({ value, label }) => normalise(`${value} ${label ?? ''}`).includes(typed))
      .slice(0, MOST_SUGGESTIONS);
  }

  #find(name: string): Command<W> | undefined {
    return this.commands.find((command) => command.name === name);
  }
}
