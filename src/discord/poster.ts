import { type APIMessage, RESTJSONErrorCodes as Code, MessageFlags, type REST, Routes } from 'discord.js';
import type { Attachment } from './attachments.ts';
import type { Row } from './buttons.ts';
import { editDelayAfter } from './edits.ts';
import { FORBIDDEN, GONE, hasCode } from './errors.ts';
import type { View } from './view.ts';

interface Outgoing {
  nonce: string;
  content: string;
  ping?: string;
  components?: Row[];
  files?: Attachment[];
}

const NO_MENTIONS = { parse: [] };

/** Sends one run's messages, each once, however often it is cut off. */
export class Poster {
  constructor(
    private readonly rest: REST,
    private readonly channel: string,
    private readonly view: View,
    private readonly save: () => Promise<void>,
  ) {}

  /** Posts in the run's thread, or from now on in the channel if the thread can't be used. */
  async inThread(post: (channel: string) => Promise<unknown>): Promise<void> {
    const channel = this.view.thread ?? this.channel;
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
      if (!isUnusable || channel === this.channel) throw error;
      this.view.thread = this.channel;
      await post(this.channel);
    }
  }

  /** Discord honours a nonce for a few minutes only, so a second try first looks for the first. */
  async post(channel: string, { nonce, content, ping, components, files }: Outgoing): Promise<string> {
    const { view } = this;
    const earlier = view.unconfirmed?.nonce === nonce ? view.unconfirmed.content : undefined;
    let id = earlier === undefined ? undefined : await this.#findPosted(channel, earlier);
    if (!id) {
      view.unconfirmed = { nonce, content };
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
  async edit({ channel, id }: { channel: string; id: string }, body: object): Promise<boolean> {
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
}
