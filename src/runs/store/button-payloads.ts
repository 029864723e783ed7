import { createHash } from 'node:crypto';
import type { Redis } from 'ioredis';
import { z } from 'zod';
import { blocksSchema } from '../../common/block-schema.ts';
import { PREFIX } from './redis.ts';

/** Who may see a page: the viewers of these clusters, and if a user is named, only that one. */
const audience = z.object({ clusters: z.array(z.string()), user: z.string().optional() });
export type Audience = z.output<typeof audience>;

const payload = z.union([z.object({ command: z.string() }), audience.extend({ page: blocksSchema })]);
export type Payload = z.output<typeof payload>;

/** What a button stands for, when that is too long for the button itself. */
export class ButtonPayloads {
  constructor(private readonly redis: Redis) {}

  /** The same payload always gets the same key. */
  async keep(value: Payload, forMs: number): Promise<string> {
    const json = JSON.stringify(value);
    const key = createHash('sha256').update(json).digest('hex').slice(0, 32);
    await this.redis.set(`${PREFIX}button:${key}`, json, 'PX', Math.ceil(forMs));
    return key;
  }

  async get(key: string): Promise<Payload | undefined> {
    const json = await this.redis.get(`${PREFIX}button:${key}`);
    return json ? payload.parse(JSON.parse(json)) : undefined;
  }
}
