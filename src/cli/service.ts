import { plainText } from '../common/blocks.ts';
import { UsageError } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import { pause, SECOND } from '../common/time.ts';
import { VERSION } from '../common/version.ts';
import { listenAddress } from '../config/monitoring.ts';
import type { App } from '../main.ts';
import type { Watched } from '../monitoring/health.ts';

export interface ServiceOptions {
  config: string;
  listen?: string;
}

const COMPARE_EVERY_MS = 2 * SECOND;

export function checkListenFlag(listen: string | undefined): void {
  const problem = listenAddress.optional().safeParse(listen).error?.issues[0];
  if (problem) throw new UsageError(`--listen ${problem.message}.`);
}

/** Node would print these as bare text, past the redactor. */
function logWhatNodeReports(log: Log): void {
  process.removeAllListeners('warning').on('warning', (warning) => log.warn({ err: warning }, 'Node warns'));
  process.on('uncaughtException', (error) => {
    log.fatal({ err: error }, 'Crashed; the next worker resumes any run');
    process.exit(1);
  });
}

/** Again and again, and not only after a reconnect, since Redis can also be emptied while it runs. */
async function watchRedis(app: App, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    try {
      for (const blocks of await app.reportLosses()) app.log.error(plainText(blocks));
      await app.runs.restoreSchedules();
    } catch (error) {
      app.log.debug({ err: error }, 'The journal was not compared with Redis');
    }
    await pause(COMPARE_EVERY_MS, signal);
  }
}

/** What the bot and a worker share: a log that is all JSON, the monitoring pages, and an orderly end. */
export async function runService(
  app: App,
  { listen, discord }: { listen?: string; discord?: Watched['discord'] },
  serve: () => Promise<void>,
): Promise<void> {
  const { config, runs, log } = app;
  const clusters = Object.keys(config.clusters);
  let stopMonitoring: (() => void) | undefined;
  const stopping = new AbortController();
  logWhatNodeReports(log);
  log.info({ version: VERSION, pid: process.pid, stateDir: config.stateDir, clusters }, 'Starting');
  try {
    if (listen) {
      // Only now, so that a bot without monitoring doesn't hold prom-client in memory.
      const { serveMonitoring } = await import('../monitoring/server.ts');
      stopMonitoring = await serveMonitoring(
        listen,
        { runs, stateDir: config.stateDir, clusters, discord },
        log,
      );
    }
    void watchRedis(app, stopping.signal);
    await serve();
  } finally {
    stopping.abort();
    stopMonitoring?.();
    await app.close();
    log.info('Stopped');
  }
}
