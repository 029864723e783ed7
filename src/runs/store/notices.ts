import { randomBytes } from 'node:crypto';
import type { Redis } from 'ioredis';
import type { Block } from '../../common/blocks.ts';
import { type Redact, redactDeep } from '../../common/redact.ts';
import { HOUR } from '../../common/time.ts';
import { PREFIX, runScript } from './redis.ts';
import { POST_ONCE } from './scripts.ts';

export interface Notice {
  id: string;
  channel: string;
  blocks: Block[];
  /** The Discord user to mention. */
  ping?: string;
}

const OUTBOX = `${PREFIX}notices`;
const MOST_WAITING = 100;
const TOLD_FOR_MS = 30 * 24 * HOUR;

/** Messages that belong to no run, kept until Discord has taken them. */
export class Notices {
  constructor(
    private readonly redis: Redis,
    private readonly redact: Redact,
  ) {}

  /** What the sender noted about a topic when it last posted. */
  async memory(topic: string): Promise<unknown> {
    return JSON.parse((await this.redis.get(`${PREFIX}memory:${topic}`)) ?? 'null');
  }

  /** One write, so that a crash can neither lose a message nor forget having sent it. */
  async post(channel: string, blocks: Block[], topic: string, memory: unknown): Promise<void> {
    const write = this.redis.multi().set(`${PREFIX}memory:${topic}`, JSON.stringify(memory));
    if (blocks.length > 0) {
      write
        .rpush(OUTBOX, this.#encode({ channel, blocks }))
        .ltrim(OUTBOX, -MOST_WAITING, -1)
        .publish(`${PREFIX}undrawn`, 'notices');
    }
    await write.exec();
  }

  /** For what several processes may find. True for the first of them, even if it has no channel to post in. */
  async postOnce(
    topic: string,
    { channel, ...notice }: Omit<Notice, 'id' | 'channel'> & { channel?: string },
  ): Promise<boolean> {
    const encoded = channel ? this.#encode({ channel, ...notice }) : '';
    const [status] = await runScript(this.redis, POST_ONCE, topic, encoded, String(TOLD_FOR_MS));
    return status === 'ok';
  }

  #encode({ blocks, ...rest }: Omit<Notice, 'id'>): string {
    const id = randomBytes(10).toString('hex');
    return JSON.stringify({ id, ...rest, blocks: redactDeep(blocks, this.redact) });
  }

  async oldest(): Promise<Notice | undefined> {
    return JSON.parse((await this.redis.lindex(OUTBOX, 0)) ?? 'null') ?? undefined;
  }

  async remove(notice: Notice): Promise<void> {
    await this.redis.lrem(OUTBOX, 1, JSON.stringify(notice));
  }
}
