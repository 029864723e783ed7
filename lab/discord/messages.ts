import { raise } from '../../src/common/errors.ts';
import { MINUTE } from '../../src/common/time.ts';
import { HttpError } from '../http.ts';
import {
  APPLICATION_ID,
  BOT_USER,
  CHANNEL_ID,
  GUILD,
  GUILD_ID,
  snowflake,
  USERS,
  type User,
} from './guild.ts';
import { type Button, EPHEMERAL, type MessageBody, MOST_UPLOAD_BYTES } from './limits.ts';

export interface Upload {
  name: string;
  data: Buffer;
}

export interface Thread {
  id: string;
  type: 11;
  guild_id: string;
  parent_id: string;
  name: string;
  owner_id: string;
  member_ids: string[];
  thread_metadata: {
    archived: boolean;
    locked: boolean;
    auto_archive_duration: number;
    archive_timestamp: string;
  };
}

export interface Message {
  id: string;
  type: number;
  channel_id: string;
  author: User;
  content: string;
  timestamp: string;
  edited_timestamp: string | null;
  flags: number;
  components: NonNullable<MessageBody['components']>;
  attachments: { id: string; filename: string; size: number; url: string }[];
  embeds: [];
  mentions: User[];
  mention_roles: string[];
  mention_everyone: boolean;
  application_id?: string;
  interaction_metadata?: {
    id: string;
    type: number;
    user: User;
    name?: string;
    authorizing_integration_owners: object;
  };
  thread?: Thread;
  message_reference?: { message_id: string; channel_id: string };
}

const NONCE_HOLDS_MS = 3 * MINUTE;
const HAS_THREAD = 1 << 5;

/** Discord pings whatever the content names, unless `allowed_mentions` says otherwise. */
function mentionsIn({
  content,
  allowed_mentions: allowed,
}: MessageBody): Pick<Message, 'mentions' | 'mention_roles' | 'mention_everyone'> {
  const text = content ?? '';
  const parses = (kind: string): boolean => !allowed || (allowed.parse?.includes(kind) ?? false);
  return {
    mentions: Object.values(USERS).filter(
      ({ id }) => text.includes(`<@${id}>`) && (parses('users') || allowed?.users?.includes(id)),
    ),
    mention_roles: GUILD.roles
      .filter(
        ({ id, mentionable }) =>
          mentionable && text.includes(`<@&${id}>`) && (parses('roles') || allowed?.roles?.includes(id)),
      )
      .map(({ id }) => id),
    mention_everyone: parses('everyone') && /@(everyone|here)/.test(text),
  };
}

/** The guild's messages and threads, under Discord's rules for them. */
export class Messages {
  readonly all: Message[] = [];
  readonly threads = new Map<string, Thread>();
  readonly files = new Map<string, Upload>();
  /** Every button that a message has ever had, as a stale client would still show it. */
  readonly buttonsEver = new Map<string, Button[]>();
  nonceHoldsMs = NONCE_HOLDS_MS;
  readonly #nonces = new Map<string, { message: Message; at: number }>();

  constructor(private readonly baseUrl: string) {}

  requireChannel(id: string): Thread | undefined {
    return id === CHANNEL_ID
      ? undefined
      : (this.threads.get(id) ?? raise(new HttpError(404, 'Unknown Channel', 10003)));
  }

  /** As the bot's token sees it: an ephemeral message isn't there. */
  find(channel: string, id: string): Message {
    this.requireChannel(channel);
    const message = this.visibleIn(channel).find((candidate) => candidate.id === id);
    return message ?? raise(new HttpError(404, 'Unknown Message', 10008));
  }

  visibleIn(channel: string): Message[] {
    return this.all.filter(({ channel_id, flags }) => channel_id === channel && !(flags & EPHEMERAL));
  }

  create(channel: string, body: MessageBody, uploads: Upload[], extra: Partial<Message> = {}): Message {
    const thread = this.requireChannel(channel);
    if (thread?.thread_metadata.locked) throw new HttpError(403, 'Thread is locked', 160005);
    const earlier = this.#nonces.get(body.nonce ?? '');
    if (body.enforce_nonce && earlier && Date.now() - earlier.at < this.nonceHoldsMs) return earlier.message;
    if (!body.content?.trim() && uploads.length === 0 && !extra.flags)
      throw new HttpError(400, 'Cannot send an empty message', 50006);
    if (thread) thread.thread_metadata.archived = false;

    const message: Message = {
      id: snowflake(),
      type: 0,
      channel_id: channel,
      author: BOT_USER,
      content: '',
      timestamp: new Date().toISOString(),
      edited_timestamp: null,
      flags: body.flags ?? 0,
      components: [],
      attachments: [],
      embeds: [],
      ...mentionsIn(body),
      ...this.#asReply(channel, body),
      ...extra,
    };
    this.#fill(message, body, uploads);
    this.all.push(message);
    if (body.nonce) this.#nonces.set(body.nonce, { message, at: Date.now() });
    return message;
  }

  edit(message: Message, body: MessageBody, uploads: Upload[]): Message {
    if (this.threads.get(message.channel_id)?.thread_metadata.archived)
      throw new HttpError(400, 'Thread is archived', 50083);
    this.#fill(message, body, uploads);
    if (typeof body.content === 'string') Object.assign(message, mentionsIn(body));
    message.edited_timestamp = new Date().toISOString();
    return message;
  }

  startThread(message: Message, name: string): Thread {
    if (message.channel_id !== CHANNEL_ID)
      throw new HttpError(400, 'Cannot execute action on this channel type', 50024);
    if (message.thread)
      throw new HttpError(400, 'A thread has already been created for this message', 160004);
    const thread_metadata = {
      archived: false,
      locked: false,
      auto_archive_duration: 1440,
      archive_timestamp: new Date().toISOString(),
    };
    message.thread = {
      id: message.id,
      type: 11,
      guild_id: GUILD_ID,
      parent_id: CHANNEL_ID,
      name,
      owner_id: APPLICATION_ID,
      member_ids: [],
      thread_metadata,
    };
    message.flags |= HAS_THREAD;
    this.threads.set(message.id, message.thread);
    return message.thread;
  }

  /** As a moderator would. A deleted message's thread lives on. */
  deleteWhere(isDeleted: (message: Message) => boolean): void {
    this.all.splice(0, this.all.length, ...this.all.filter((message) => !isDeleted(message)));
  }

  deleteThread(id: string): void {
    this.threads.delete(id);
    this.deleteWhere(({ channel_id }) => channel_id === id);
  }

  #asReply(channel: string, { message_reference: reference }: MessageBody): Partial<Message> {
    if (!reference) return {};
    const { message_id, fail_if_not_exists = true } = reference;
    if (this.visibleIn(channel).some(({ id }) => id === message_id))
      return { type: 19, message_reference: { message_id, channel_id: channel } };
    return fail_if_not_exists ? raise(new HttpError(400, 'Invalid Form Body: Unknown message', 50035)) : {};
  }

  #fill(message: Message, { content, components }: MessageBody, uploads: Upload[]): void {
    if (uploads.reduce((sum, { data }) => sum + data.length, 0) > MOST_UPLOAD_BYTES)
      throw new HttpError(413, 'Request entity too large', 40005);
    message.content = content?.trim() ?? message.content;
    message.components = components ?? message.components;
    const buttons = message.components.flatMap((row) => row.components);
    this.buttonsEver.set(message.id, [...buttons, ...(this.buttonsEver.get(message.id) ?? [])]);
    for (const upload of uploads) {
      const id = snowflake();
      this.files.set(id, upload);
      message.attachments.push({
        id,
        filename: upload.name,
        size: upload.data.length,
        url: `${this.baseUrl}/attachments/${id}/${encodeURIComponent(upload.name)}`,
      });
    }
  }
}
