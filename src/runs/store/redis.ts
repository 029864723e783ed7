import { Redis, type RedisOptions } from 'ioredis';
import { z } from 'zod';
import type { Log } from '../../common/log.ts';

export const PREFIX = 'slipway:';
export const HASTY_TIMEOUT_MS = 900;

/**
 * A patient client waits for Redis to come back: a run can't go on without recording.
 * A hasty one fails at once: a person is waiting, and Discord allows three seconds.
 */
export type Temper = 'patient' | 'hasty';

const TEMPERS = {
  patient: { maxRetriesPerRequest: null },
  hasty: {
    enableOfflineQueue: false,
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    commandTimeout: HASTY_TIMEOUT_MS,
  },
} satisfies Record<Temper, RedisOptions>;

/** `address` is a URL or the path of a Unix socket. */
export function connectRedis(address: string, temper: Temper, log: Log): Redis {
  const redis = new Redis(address, { ...TEMPERS[temper], retryStrategy: () => 250 });
  redis.on('error', (error) => log.debug({ err: error }, 'Redis connection error'));
  if (temper === 'hasty') logOutages(redis, log);
  return redis;
}

/** A line when Redis goes and one when it is back, however many tries lie between. A process has one hasty client. */
function logOutages(redis: Redis, log: Log): void {
  let state: 'new' | 'up' | 'lost' = 'new';
  redis.on('reconnecting', () => {
    if (state !== 'up') return;
    state = 'lost';
    log.warn('Lost Redis. Runs wait for it, and new commands are turned away');
  });
  redis.on('ready', () => {
    if (state === 'lost') log.info('Redis is back');
    state = 'up';
  });
}

const scriptReply = z.tuple([z.string(), z.string().optional()]);

export async function runScript(
  redis: Redis,
  script: string,
  ...args: string[]
): Promise<z.output<typeof scriptReply>> {
  return scriptReply.parse(await redis.eval(script, 0, PREFIX, ...args));
}
