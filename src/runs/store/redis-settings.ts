import { Redis } from 'ioredis';
import { z } from 'zod';
import { messageOf, Unreachable } from '../../common/errors.ts';
import { SECOND } from '../../common/time.ts';

export interface RedisSettings {
  version: string;
  isReplica: boolean;
  appendOnly: boolean;
  evictionPolicy: string;
  /** Absent where `CONFIG` is forbidden, as on hosted servers. */
  appendFsync?: string;
}

export async function readRedisSettings(url: string): Promise<RedisSettings> {
  const redis = new Redis(url, {
    lazyConnect: true,
    retryStrategy: () => null,
    connectTimeout: 5 * SECOND,
    commandTimeout: 5 * SECOND,
  });
  // `connect` itself only ever says that the connection closed.
  let cause: unknown;
  redis.on('error', (error) => {
    cause ??= error;
  });
  try {
    await redis.connect();
    const info = await redis.info();
    const field = (name: string): string => new RegExp(`^${name}:(\\S*)`, 'm').exec(info)?.[1] ?? '';
    const fsync = await redis.config('GET', 'appendfsync').catch(() => undefined);
    return {
      version: field('redis_version'),
      isReplica: field('role') === 'slave',
      appendOnly: field('aof_enabled') === '1',
      evictionPolicy: field('maxmemory_policy'),
      appendFsync: z.array(z.string()).safeParse(fsync).data?.[1],
    };
  } catch (error) {
    throw new Unreachable(messageOf(cause ?? error));
  } finally {
    redis.disconnect();
  }
}
