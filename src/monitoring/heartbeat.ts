import { messageOf } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import { MINUTE, pause, SECOND, withDeadline } from '../common/time.ts';
import type { Notices } from '../runs/store/notices.ts';
import { REDIS_PATIENCE_MS } from './health.ts';

/** All that must work for an alert to reach a phone. */
export interface AlertPath {
  discord: { isConnected: boolean };
  notices: Pick<Notices, 'oldest'>;
  /** The clusters whose watch has stopped looking. */
  stalledWatches(): Promise<string[]>;
}

const PING_WITHIN_MS = 10 * SECOND;
/** The gateway can be up while Discord takes no message. */
const POST_WITHIN_MS = 2 * MINUTE;
const LOOK_AGAIN_MS = 5 * SECOND;

export async function whyNoHeartbeat({
  discord,
  notices,
  stalledWatches,
}: AlertPath): Promise<string | undefined> {
  if (!discord.isConnected) return 'Discord is disconnected';
  const read = await withDeadline(
    Promise.all([notices.oldest(), stalledWatches()]),
    REDIS_PATIENCE_MS,
    'Redis',
  ).catch(() => undefined);
  if (!read) return "Redis doesn't answer";
  const [waiting, stalled] = read;
  if (waiting && Date.now() - (waiting.at ?? 0) > POST_WITHIN_MS) return 'Discord takes no alerts';
  return stalled.length > 0 ? `the watch of ${stalled.join(', ')} has not looked lately` : undefined;
}

async function ping(url: string): Promise<undefined | string> {
  const response = await fetch(url, { signal: AbortSignal.timeout(PING_WITHIN_MS) });
  await response.body?.cancel();
  return response.ok ? undefined : `its URL answered ${response.status}`;
}

/** Slipway can't report its own death, so a service that misses these pings does. */
export async function sendHeartbeats(
  { url, every }: { url: string; every: number },
  path: AlertPath,
  log: Log,
  signal: AbortSignal,
): Promise<void> {
  let told: string | undefined;
  while (!signal.aborted) {
    const own = await whyNoHeartbeat(path);
    const problem =
      own ??
      (await ping(url).catch((error) => `its URL gave no answer (${messageOf(error.cause ?? error)})`));
    if (problem !== told)
      log[problem ? 'warn' : 'info'](problem ? `No heartbeat: ${problem}` : 'Heartbeats are being sent');
    told = problem;
    await pause(own ? Math.min(every, LOOK_AGAIN_MS) : every, signal);
  }
}
