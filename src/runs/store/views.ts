import type { Redis } from 'ioredis';
import { PREFIX, runScript } from './redis.ts';
import { MARK_DRAWN } from './scripts.ts';

/** Where a projector keeps its place, so that it carries on in the same thread after a crash. */
export class ViewStore {
  constructor(private readonly redis: Redis) {}

  /** Runs that have changed since they were last drawn, each with the revision to hand to `markDrawn`. */
  async undrawn(): Promise<Map<string, string>> {
    return new Map(Object.entries(await this.redis.hgetall(`${PREFIX}undrawn`)));
  }

  async markDrawn(id: string, revision: string): Promise<void> {
    await runScript(this.redis, MARK_DRAWN, id, revision);
  }

  async load(id: string): Promise<unknown> {
    return JSON.parse((await this.redis.get(`${PREFIX}view:${id}`)) ?? '{}');
  }

  /** A view expires with its run. */
  async save(id: string, view: unknown): Promise<void> {
    const key = `${PREFIX}view:${id}`;
    await this.redis.set(key, JSON.stringify(view), 'KEEPTTL');
    const runTtl = await this.redis.pttl(`${PREFIX}run:${id}`);
    if (runTtl > 0) await this.redis.pexpire(key, runTtl);
  }
}
