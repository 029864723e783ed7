import type { Discord } from '../lab/discord/discord.ts';
import type { UserName } from '../lab/discord/guild.ts';
import type { Message } from '../lab/discord/messages.ts';
import { raise } from '../src/common/errors.ts';
import { MINUTE, pause } from '../src/common/time.ts';
import { check } from './measurement.ts';

const PATIENCE_MS = 10 * MINUTE;

/** Looks often enough that the looking adds little to what is timed. */
async function look<T>(what: string, everyMs: number, find: () => T | undefined): Promise<T> {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await pause(everyMs)) {
    const found = find();
    if (found !== undefined) return found;
  }
  throw new Error(`Gave up waiting for ${what}`);
}

/** Someone in the lab's Discord, who answers at once. */
export class Person {
  constructor(
    private readonly discord: Discord,
    private readonly user: UserName,
  ) {}

  /** Everyone who may read, so that a flood of commands stays inside each person's allowance. */
  static crowd(discord: Discord): (turn: number) => Person {
    const users = ['admin', 'admin2', 'operator', 'viewer'] as const;
    return (turn) => new Person(discord, users[turn % users.length] ?? 'admin');
  }

  /** Returns once the command is acknowledged, with the way to wait for the finished reply. */
  async send(text: string): Promise<(expected: RegExp) => Promise<string>> {
    const { messageId } = await this.discord.command(this.user, text);
    const reply = this.discord.messages.all.findLast(({ id }) => id === messageId);
    return async (expected) => {
      const content = await look(`the reply to ${text}`, 1, () => reply?.content || undefined);
      check(expected.test(content), `${text} was answered with: ${content}`);
      return content;
    };
  }

  async ask(text: string, expected: RegExp): Promise<string> {
    return await (await this.send(text))(expected);
  }

  /** Starts a changing run, and returns its id. */
  async start(text: string): Promise<string> {
    return (await this.ask(text, /^Started run \w+:/)).replace(/^Started run (\w+):.*/s, '$1');
  }

  /** Waits for the plan, and returns the way to confirm it. */
  async planOf(run: string): Promise<() => Promise<unknown>> {
    const confirmIn = ({ components }: Message): string | undefined =>
      components[0]?.components.find(
        ({ custom_id, label }) => custom_id.startsWith(`${run}:`) && label.startsWith('Confirm'),
      )?.label;
    const found = await look(
      `the plan of run ${run}`,
      5,
      () => this.discord.messages.all.findLast(confirmIn) ?? this.lastWordOf(run),
    );
    const label = confirmIn(found) ?? raise(new Error(`The run ended with no plan: ${found.content}`));
    return () => this.discord.press(this.user, found.id, label);
  }

  /** The message that announces the run's end, if it has been posted. */
  lastWordOf(run: string): Message | undefined {
    return this.discord.messages.all.findLast(({ content }) => content.endsWith(` · run ${run}`));
  }

  async successOf(run: string, expected = /./): Promise<void> {
    const { content } = await look(`the end of run ${run}`, 5, () => this.lastWordOf(run));
    check(content.endsWith(`Succeeded · run ${run}`), `A run did not succeed: ${content}`);
    check(expected.test(content), `A run ended with: ${content}`);
  }

  /** Starts a change, confirms its plan, and waits to be told that it succeeded. */
  async carryOut(text: string): Promise<string> {
    const run = await this.start(text);
    await (await this.planOf(run))();
    await this.successOf(run);
    return run;
  }
}
