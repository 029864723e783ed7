import {
  type APIMessage,
  RESTJSONErrorCodes as Code,
  DiscordAPIError,
  MessageFlags,
  type REST,
  Routes,
} from 'discord.js';
import { z } from 'zod';
import { truncate } from '../common/format.ts';
import type { Prompt, Report, Run, RunState, StoredEvent } from '../runs/api/record.ts';
import { type Attachment, NOT_ATTACHED, sendWithAttachments } from './attachments.ts';
import { buttonsFor, cardButtonsFor } from './buttons.ts';
import { cardFor, describeState, headingOf } from './card.ts';
import { editDelayAfter } from './edits.ts';
import { CONTENT_LIMIT, escapeText, render, renderInFull } from './markdown.ts';

const posted = z.object({ channel: z.string(), id: z.string(), content: z.string() });

/** How much of a run is in Discord already. */
export const viewSchema = z.object({
  card: posted.optional(),
  cardsPosted: z.number().default(0),
  /** Where step lines go: the run's thread, or the channel if there can be none. */
  thread: z.string().optional(),
  /** The last event that has been drawn. */
  cursor: z.number().default(0),
  lastMessageId: z.string().optional(),
  /** A message that was sent with no answer heard. */
  unconfirmed: z
    .object({ nonce: z.string(), content: z.string(), through: z.number().optional() })
    .optional(),
  /** How many messages of a long prompt are posted, and where, until its last one is. */
  promptParts: z.object({ channel: z.string(), posted: z.number() }).optional(),
  prompts: z.record(z.string(), posted).default({}),
  /** Prompts that are settled, each with the text that it has yet to be given. */
  settled: z.array(posted).default([]),
  /** Discord takes no edit before this time. */
  editsFrom: z.number().optional(),
});
export type View = z.output<typeof viewSchema>;

interface Outgoing {
  nonce: string;
  content: string;
  ping?: string;
  components?: unknown[];
  files?: Attachment[];
  through?: number;
}

const GONE = [Code.UnknownChannel, Code.UnknownMessage];
const FORBIDDEN = [Code.MissingAccess, Code.MissingPermissions];
/** Room for a mention, and for the line about expiry or the answer. */
const BODY_LIMIT = CONTENT_LIMIT - 200;
const NO_MENTIONS = { parse: [] };

function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof DiscordAPIError && codes.includes(Number(error.code));
}

/** Brings Discord up to date with one run. It can die at any point, and be run again without repeating a message. */
export class Drawing {
  constructor(
    private readonly rest: REST,
    private readonly stateDir: string,
    private readonly run: Run,
    private readonly channel: NonNullable<Run['channel']>,
    private readonly view: View,
    private readonly save: () => Promise<void>,
  ) {}

  /** False if an edit has had to be put off. New messages never wait for one. */
  async draw(events: StoredEvent[]): Promise<boolean> {
    if (!this.view.card) await this.#postCard();
    if (!this.view.thread) await this.#openThread();
    for (
      let rest = events;
      rest.length > 0;
      rest = rest.filter(({ sequence }) => sequence > this.view.cursor)
    ) {
      this.view.cursor = await this.#drawNext(rest);
      await this.save();
    }
    return (await this.#editSettled()) && (await this.#editCard());
  }

  async #postCard(): Promise<void> {
    const content = cardFor(this.run, Date.now());
    const id = await this.#post(this.channel.id, {
      nonce: `${this.run.id}-card-${this.view.cardsPosted}`,
      content,
      components: cardButtonsFor(this.run),
    });
    this.view.card = { channel: this.channel.id, id, content };
    this.view.cardsPosted += 1;
    await this.save();
  }

  async #editCard(): Promise<boolean> {
    const { card } = this.view;
    const content = cardFor(this.run, Date.now());
    if (!card || card.content === content) return true;
    try {
      if (!(await this.#edit(card, { content, components: cardButtonsFor(this.run) }))) return false;
      card.content = content;
      await this.save();
    } catch (error) {
      if (!hasCode(error, Code.UnknownMessage, Code.InvalidActionOnArchivedThread)) throw error;
      await this.#postCard();
    }
    return true;
  }

  async #openThread(): Promise<void> {
    const { channel, view, run } = this;
    let thread = channel.id;
    if (!channel.isThread && view.card) {
      const body = { name: truncate(`${run.title} · ${run.id}`, 100), auto_archive_duration: 1440 };
      try {
        await this.rest.post(Routes.threads(channel.id, view.card.id), { body });
        thread = view.card.id;
      } catch (error) {
        if (hasCode(error, Code.ThreadAlreadyCreatedForMessage)) thread = view.card.id;
        else if (!(error instanceof DiscordAPIError)) throw error;
      }
    }
    if (thread !== channel.id && run.requester.via === 'discord') {
      await this.rest.put(Routes.threadMembers(thread, run.requester.id)).catch(() => undefined);
    }
    view.thread = thread;
    await this.save();
  }

  /** Draws the first event, or the first few if they are lines, and returns the last that it covered. */
  async #drawNext(events: StoredEvent[]): Promise<number> {
    const [event] = events as [StoredEvent];
    const nonce = `${this.run.id}-${event.sequence}`;
    if (event.type === 'line') return await this.#postLines(nonce, events);
    if (event.type === 'prompt') await this.#postPrompt(nonce, event.prompt);
    if (event.type === 'prompt-closed') await this.#closePrompt(event.number, event.text);
    if (event.type === 'stop') await this.#postStop(nonce, event.state, event.report);
    return event.sequence;
  }

  async #postStop(nonce: string, state: RunState, { blocks, attachment }: Report): Promise<void> {
    const { content, overflow } = render([headingOf(this.run, state), ...blocks], BODY_LIMIT);
    const footer = `${this.#mention()}${describeState(state)} · run ${this.run.id}`;
    const leftOut = `-# ${NOT_ATTACHED}${attachment ? ` It is in the state folder, in runs/${this.run.id}.` : ''}`;
    await this.#inThread((channel) =>
      sendWithAttachments(this.stateDir, this.run.id, { overflow, attachment }, async (files, areLeftOut) => {
        const text = [content, ...(areLeftOut ? [leftOut] : []), footer].join('\n');
        await this.#post(channel, { nonce, content: text, ping: this.#requester(), files });
      }),
    );
  }

  async #postLines(nonce: string, events: StoredEvent[]): Promise<number> {
    const { unconfirmed } = this.view;
    const last = (unconfirmed?.nonce === nonce && unconfirmed.through) || Number.POSITIVE_INFINITY;
    let content = '';
    let through = 0;
    for (const event of events) {
      if (event.type !== 'line' || event.sequence > last) break;
      const line = escapeText(truncate(event.text, 400));
      if (content.length + line.length >= CONTENT_LIMIT) break;
      content += `${content && '\n'}${line}`;
      through = event.sequence;
    }
    await this.#inThread((channel) => this.#post(channel, { nonce, content, through }));
    return through;
  }

  /** Nothing that is consented to may be hidden, so a long prompt takes several messages, with the buttons last. */
  async #postPrompt(nonce: string, prompt: Prompt): Promise<void> {
    const parts = renderInFull(prompt.blocks, BODY_LIMIT);
    const content = parts.pop() ?? '';
    // A question that was settled while Discord was away is history: no buttons, and no ping.
    const isOpen = this.run.prompt?.number === prompt.number;
    const expiry = prompt.expiresAt ? `Expires <t:${Math.floor(prompt.expiresAt / 1000)}:R>.` : '';
    const needsAnswer = isOpen && prompt.kind !== 'offer';
    await this.#inThread(async (channel) => {
      await this.#postParts(channel, nonce, parts);
      const id = await this.#post(channel, {
        nonce,
        content: needsAnswer ? `${content}\n${this.#mention()}${expiry}`.trim() : content,
        ping: needsAnswer ? this.#requester() : undefined,
        components: isOpen ? buttonsFor(this.run.id, prompt) : [],
      });
      this.view.prompts[prompt.number] = { channel, id, content };
    });
    this.view.promptParts = undefined;
  }

  /** If the thread is lost halfway, they start over in the channel, under nonces of their own. */
  async #postParts(channel: string, nonce: string, parts: string[]): Promise<void> {
    const { view } = this;
    const posted = view.promptParts?.channel === channel ? view.promptParts.posted : 0;
    const place = channel === this.channel.id ? 'c' : 't';
    for (const [index, content] of parts.entries()) {
      if (index < posted) continue;
      await this.#post(channel, { nonce: `${nonce}-${place}${index}`, content });
      // The next post saves this before it sends anything.
      view.promptParts = { channel, posted: index + 1 };
    }
  }

  async #closePrompt(number: number, text: string): Promise<void> {
    const message = this.view.prompts[number];
    if (!message) return;
    const content = `${message.content}\n-# ${escapeText(truncate(text, 90))}`;
    this.view.settled.push({ ...message, content });
    delete this.view.prompts[number];
    await this.#editSettled();
  }

  async #editSettled(): Promise<boolean> {
    for (const message of [...this.view.settled]) {
      const isOver = await this.#edit(message, { content: message.content, components: [] }).catch(
        (error) => {
          // The buttons are dead either way: a click is checked against the run.
          if (!hasCode(error, ...GONE, ...FORBIDDEN, Code.InvalidActionOnArchivedThread)) throw error;
          return true;
        },
      );
      if (!isOver) return false;
      this.view.settled.shift();
      await this.save();
    }
    return true;
  }

  /** Posts in the run's thread, or from now on in the channel if the thread can't be used. */
  async #inThread(post: (channel: string) => Promise<unknown>): Promise<void> {
    const channel = this.view.thread ?? this.channel.id;
    try {
      await post(channel);
    } catch (error) {
      const isUnusable = hasCode(
        error,
        ...GONE,
        ...FORBIDDEN,
        Code.ThreadLocked,
        Code.InvalidActionOnArchivedThread,
      );
      if (!isUnusable || channel === this.channel.id) throw error;
      this.view.thread = this.channel.id;
      await post(this.channel.id);
    }
  }

  /** Discord honours a nonce for a few minutes only, so a second try first looks for the first. */
  async #post(
    channel: string,
    { nonce, content, ping, components, files, through }: Outgoing,
  ): Promise<string> {
    const { view } = this;
    let id =
      view.unconfirmed?.nonce === nonce
        ? await this.#findPosted(channel, view.unconfirmed.content)
        : undefined;
    if (!id) {
      view.unconfirmed = { nonce, content, through };
      await this.save();
      const allowed_mentions = ping ? { users: [ping] } : NO_MENTIONS;
      const flags = MessageFlags.SuppressEmbeds | (ping ? 0 : MessageFlags.SuppressNotifications);
      const body = { content, components, nonce, enforce_nonce: true, allowed_mentions, flags };
      ({ id } = (await this.rest.post(Routes.channelMessages(channel), { body, files })) as APIMessage);
    }
    view.unconfirmed = undefined;
    view.lastMessageId = id;
    return id;
  }

  async #findPosted(channel: string, content: string): Promise<string | undefined> {
    const query = new URLSearchParams({
      limit: '100',
      ...(this.view.lastMessageId && { after: this.view.lastMessageId }),
    });
    const messages = (await this.rest.get(Routes.channelMessages(channel), { query }).catch((error) => {
      if (!hasCode(error, ...FORBIDDEN)) throw error;
      return [];
    })) as APIMessage[];
    return messages.find((message) => message.author.bot && message.content === content.trim())?.id;
  }

  /** False if Discord takes no edit for now. */
  async #edit({ channel, id }: { channel: string; id: string }, body: object): Promise<boolean> {
    if (Date.now() < (this.view.editsFrom ?? 0)) return false;
    try {
      await this.rest.patch(Routes.channelMessage(channel, id), {
        body: { ...body, allowed_mentions: NO_MENTIONS },
      });
      return true;
    } catch (error) {
      const delayMs = editDelayAfter(error);
      if (delayMs === undefined) throw error;
      this.view.editsFrom = Date.now() + delayMs;
      await this.save();
      return false;
    }
  }

  #requester(): string | undefined {
    return this.run.requester.via === 'discord' ? this.run.requester.id : undefined;
  }

  #mention(): string {
    const id = this.#requester();
    return id ? `<@${id}> ` : '';
  }
}
