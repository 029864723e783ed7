import { connect, type Socket } from 'node:net';
import { AbstractConnector, Redis, type RedisOptions } from 'ioredis';
import { z } from 'zod';
import type { Log } from '../../common/log.ts';

export const PREFIX = 'slipway:';
export const FAIL_FAST_TIMEOUT_MS = 900;

/**
 * A `wait` client waits for Redis to come back: a run can't go on without recording.
 * A `failFast` one fails at once: a person is waiting, and Discord allows three seconds.
 */
export type RetryMode = 'wait' | 'failFast';

const RETRY_MODES = {
  wait: { maxRetriesPerRequest: null },
  failFast: {
    enableOfflineQueue: false,
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    commandTimeout: FAIL_FAST_TIMEOUT_MS,
  },
} satisfies Record<RetryMode, RedisOptions>;

const DISCONNECT_TIMEOUT_MS = 2000;

/** BullMQ copies a client's options for its own connections, so a path in them could not be changed later. */
function connectorTo(socketPath: () => string): RedisOptions['Connector'] {
  return class extends AbstractConnector {
    constructor() {
      super(DISCONNECT_TIMEOUT_MS);
    }

    async connect(): Promise<Socket> {
      this.connecting = true;
      this.stream = connect(socketPath()).once('error', (error) => {
        this.firstError = error;
      });
      return this.stream;
    }
  };
}

/** `address` is a URL, the path of a Unix socket, or a function that gives the path at each connection. */
export function connectRedis(address: string | (() => string), retryMode: RetryMode, log: Log): Redis {
  const options = { ...RETRY_MODES[retryMode], retryStrategy: () => 250 };
  const redis =
    typeof address === 'string'
      ? new Redis(address, options)
      : new Redis({ ...options, Connector: connectorTo(address) });
  redis.on('error', (error) => log.debug({ err: error }, 'Redis connection error'));
  if (retryMode === 'failFast') logOutages(redis, log);
  return redis;
}

/** A line when Redis goes and one when it is back, however many tries lie between. A process has one `failFast` client. */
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
