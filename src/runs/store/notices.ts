import { randomBytes } from 'node:crypto';
import type { Redis } from 'ioredis';
import type { Block } from '../../common/blocks.ts';
import { type Redact, redactDeep } from '../../common/redact.ts';
import { HOUR } from '../../common/time.ts';
import { PREFIX, runScript } from './redis.ts';
import { DROP_EDIT, POST_ONCE, REVISE } from './scripts.ts';

export interface Notice {
  id: string;
  channel: string;
  blocks: Block[];
  /** When it was queued. */
  at?: number;
  /** Whose viewers may open its Details. */
  cluster?: string;
  /** The Discord user to mention. */
  ping?: string;
  /** Those who are on call. */
  pings?: { users: string[]; roles: string[] };
  /** It takes the place of the earlier notice with its id. */
  isEdit?: boolean;
  /** The id of the notice that it answers. */
  replyTo?: string;
}

const OUTBOX = `${PREFIX}notices`;
/** Only the latest edit of each notice is kept, apart from the outbox, so that no alert waits for one. */
const EDITS = `${PREFIX}notice-edits`;
const MOST_WAITING = 100;
const TOLD_FOR_MS = 30 * 24 * HOUR;

/** Messages that belong to no run, kept until Discord has taken them. */
export class Notices {
  constructor(
    private readonly redis: Redis,
    private readonly redact: Redact,
  ) {}

  /** What the senders have noted about a topic. */
  async memory(topic: string): Promise<unknown> {
    return JSON.parse((await this.redis.get(`${PREFIX}memory:${topic}`)) ?? 'null');
  }

  /**
   * One write, so that a crash can neither lose a message nor forget having sent it. `change` is run again if someone
   * else wrote first.
   */
  async revise(
    topic: string,
    change: (memory: unknown) => { memory: unknown; notices: Notice[] } | undefined,
  ): Promise<void> {
    for (let status: string | undefined; status !== 'ok'; ) {
      const stored = (await this.redis.get(`${PREFIX}memory:${topic}`)) ?? 'null';
      const revised = change(JSON.parse(stored));
      if (!revised) return;
      const notices = revised.notices.map((notice) => [notice.isEdit ? notice.id : '', this.#encode(notice)]);
      const payload = [redactDeep(revised.memory, this.redact), notices, MOST_WAITING].map((part) =>
        JSON.stringify(part),
      );
      [status] = await runScript(this.redis, REVISE, topic, stored, ...payload);
    }
  }

  /** For what several processes may find. True for the first of them, even if it has no channel to post in. */
  async postOnce(
    topic: string,
    { channel, ...notice }: Omit<Notice, 'id' | 'channel'> & { channel?: string },
  ): Promise<boolean> {
    const encoded = channel ? this.#encode({ id: randomBytes(10).toString('hex'), channel, ...notice }) : '';
    const [status] = await runScript(this.redis, POST_ONCE, topic, encoded, String(TOLD_FOR_MS));
    return status === 'ok';
  }

  async hasPosted(topic: string): Promise<boolean> {
    return (await this.redis.exists(`${PREFIX}told:${topic}`)) === 1;
  }

  #encode({ blocks, ...rest }: Notice): string {
    return JSON.stringify({ ...rest, at: Date.now(), blocks: redactDeep(blocks, this.redact) });
  }

  async oldest(): Promise<Notice | undefined> {
    return JSON.parse((await this.redis.lindex(OUTBOX, 0)) ?? 'null') ?? undefined;
  }

  async oldestEdit(): Promise<Notice | undefined> {
    const edits: Notice[] = (await this.redis.hvals(EDITS)).map((json) => JSON.parse(json));
    return edits.sort((a, b) => (a.at ?? 0) - (b.at ?? 0))[0];
  }

  /** Discord's id of the message that a notice became. */
  async messageOf(id: string): Promise<string | undefined> {
    return (await this.redis.get(`${PREFIX}notice:${id}`)) ?? undefined;
  }

  async markSent(notice: Notice, messageId: string): Promise<void> {
    await this.redis.set(`${PREFIX}notice:${notice.id}`, messageId, 'PX', TOLD_FOR_MS);
    if (notice.isEdit) await runScript(this.redis, DROP_EDIT, notice.id, JSON.stringify(notice));
    else await this.redis.lrem(OUTBOX, 1, JSON.stringify(notice));
  }
}
