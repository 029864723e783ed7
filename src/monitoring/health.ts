import { SECOND, withDeadline } from '../common/time.ts';
import { VERSION } from '../common/version.ts';
import type { Run } from '../runs/api/record.ts';
import type { RunSystem } from '../runs/run-system.ts';

/** The process that is being watched. */
export interface Watched {
  runs: RunSystem;
  stateDir: string;
  clusters: string[];
  /** Absent in a worker. */
  discord?: { isConnected: boolean };
}

export interface Health {
  status: 'ok' | 'degraded' | 'down';
  version: string;
  redis: 'up' | 'down';
  discord?: 'connected' | 'disconnected';
}

export const REDIS_PATIENCE_MS = 2 * SECOND;

/** Nothing if Redis doesn't answer. */
export function openRuns({ runs }: Watched): Promise<Run[] | undefined> {
  return withDeadline(runs.client.store.activeRuns(), REDIS_PATIENCE_MS, 'Redis').catch(() => undefined);
}

/** Without Discord it is only degraded: runs carry on, and a restart would cure nothing. */
export async function healthOf(watched: Watched): Promise<Health> {
  const hasRedis = (await openRuns(watched)) !== undefined;
  const { discord } = watched;
  return {
    status: !hasRedis ? 'down' : discord?.isConnected === false ? 'degraded' : 'ok',
    version: VERSION,
    redis: hasRedis ? 'up' : 'down',
    discord: discord && (discord.isConnected ? 'connected' : 'disconnected'),
  };
}
