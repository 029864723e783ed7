import type { Discord } from '../../lab/discord/discord.ts';
import type { UserName } from '../../lab/discord/guild.ts';
import type { Acknowledgement } from '../../lab/discord/interactions.ts';
import type { Button } from '../../lab/discord/limits.ts';
import type { Message } from '../../lab/discord/messages.ts';
import { HttpError } from '../../lab/http.ts';
import { until } from '../../lab/wait.ts';
import { raise } from '../../src/common/errors.ts';
import { SECOND } from '../../src/common/time.ts';
import { buttonsOn, type Channel } from '../observers/channel.ts';
import type { Timeline } from '../timeline.ts';

export const BUTTON_STYLE = { primary: 1, danger: 4 };
const REPLY_WITHIN_MS = 15 * SECOND;

/** `kind` is the command's name, and `target` its first value. */
export interface Command {
  kind: string;
  target?: string;
  options?: string;
}

/** Discord gives up on a bot that is dead or slow, and so does the person. */
function unlessSilent(error: unknown): undefined {
  return error instanceof HttpError && error.status === 504 ? undefined : raise(error as Error);
}

/** Types and taps in the lab's Discord. Each act is recorded before it is sent, since its effect may beat the answer. */
export class Chat {
  constructor(
    private readonly discord: Discord,
    private readonly channel: Channel,
    private readonly timeline: Timeline,
    private readonly signal: AbortSignal,
  ) {}

  /** Returns the run that it started, if the bot says that it did. */
  async send(user: UserName, { kind, target, options }: Command): Promise<string | undefined> {
    const text = [`/${kind}`, target, options].filter(Boolean).join(' ');
    const command = this.timeline.record({ type: 'command', user, kind, text, target });
    const reply = this.#replyIn(await this.discord.command(user, text).catch(unlessSilent));
    if (!reply) return undefined;
    const patience = { timeoutMs: REPLY_WITHIN_MS, signal: this.signal };
    const content = await until('a reply', () => reply.content, patience).catch(() => undefined);
    // Then the bot itself can't tell whether it started one.
    if (!content || content.includes('Redis stopped answering')) return undefined;
    const run = /^Started run (\w+):/.exec(content)?.[1];
    this.timeline.record({ type: 'reply', command, run, text: content });
    return run;
  }

  /** If a modal opens, `type` is given the name that it asks for, and returns what the person types. */
  async press(
    user: UserName,
    message: Message,
    { label, style }: Button,
    type = (name: string): string => name,
  ): Promise<void> {
    const press = {
      type: 'press',
      user,
      run: this.channel.runOf(message)?.id,
      message: message.id,
      question: message.content,
      label,
      isRed: style === BUTTON_STYLE.danger,
      isStale: !buttonsOn(message).some((button) => button.label === label),
    } as const;
    const attempt = async (
      send: () => Promise<Acknowledgement>,
      typed?: string,
    ): Promise<Acknowledgement | undefined> => {
      const id = this.timeline.record({ ...press, typed });
      const answer = await send().catch(unlessSilent);
      const reply = this.#replyIn(answer);
      if (reply && reply !== message)
        this.timeline.record({ type: 'turned-down', press: id, text: reply.content });
      return answer;
    };
    const { modal } = (await attempt(() => this.discord.press(user, message.id, label))) ?? {};
    if (!modal) return;
    const typed = type(/^Type (\S+)/.exec(modal.components[0]?.components[0].label ?? '')?.[1] ?? '');
    await attempt(() => this.discord.submit(user, message.id, modal, typed), typed);
  }

  #replyIn(answer: Acknowledgement | undefined): Message | undefined {
    return answer?.messageId
      ? this.discord.messages.all.findLast(({ id }) => id === answer.messageId)
      : undefined;
  }
}
