import { UsageError } from '../common/errors.ts';
import { serveDiscord } from '../discord/bot.ts';
import { openApp } from '../main.ts';
import { sendHeartbeats } from '../monitoring/heartbeat.ts';
import { checkListenFlag, runService, type ServiceOptions } from './service.ts';
import { untilInterrupted } from './signals.ts';

export async function start(configFile: string, { listen }: Partial<ServiceOptions> = {}): Promise<void> {
  checkListenFlag(listen);
  const interrupted = untilInterrupted();
  const app = await openApp(configFile);
  const { discord, monitoring } = app.config;
  if (!discord) {
    await app.close();
    throw new UsageError(`${configFile}:1: discord: is required to start the bot`);
  }
  const link = { isConnected: false };
  await runService(app, { listen: listen ?? monitoring.listen, discord: link }, async () => {
    if (!discord.channel)
      app.log.warn('With no discord.channel, the watch is off and terminal runs are not announced');
    // Before Discord, so that a rollback resumes even while Discord is down.
    await app.startWorking();
    await app.startScheduledJobs();
    const over = new AbortController();
    const stopWebhook = await app.serveWebhook();
    over.signal.addEventListener('abort', () => stopWebhook?.());
    const path = { discord: link, notices: app.runs.notices, stalledWatches: app.stalledWatches };
    if (monitoring.heartbeat) void sendHeartbeats(monitoring.heartbeat, path, app.log, over.signal);
    await serveDiscord(discord, app, interrupted, link).finally(() => over.abort());
  });
}
