import { randomBytes } from 'node:crypto';
import type { Redis } from 'ioredis';
import type { Block } from '../../common/blocks.ts';
import { type Redact, redactDeep } from '../../common/redact.ts';
import { PREFIX } from './redis.ts';

export interface Notice {
  id: string;
  channel: string;
  blocks: Block[];
}

const OUTBOX = `${PREFIX}notices`;
const MOST_WAITING = 100;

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
      const notice: Notice = {
        id: randomBytes(10).toString('hex'),
        channel,
        blocks: redactDeep(blocks, this.redact),
      };
      write
        .rpush(OUTBOX, JSON.stringify(notice))
        .ltrim(OUTBOX, -MOST_WAITING, -1)
        .publish(`${PREFIX}undrawn`, 'notices');
    }
    await write.exec();
  }

  async oldest(): Promise<Notice | undefined> {
    return JSON.parse((await this.redis.lindex(OUTBOX, 0)) ?? 'null') ?? undefined;
  }

  async remove(notice: Notice): Promise<void> {
    await this.redis.lrem(OUTBOX, 1, JSON.stringify(notice));
  }
}
