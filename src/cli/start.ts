import { UsageError } from '../common/errors.ts';
import { serveDiscord } from '../discord/bot.ts';
import { openApp } from '../main.ts';
import { untilInterrupted } from './signals.ts';

export async function start(configFile: string): Promise<void> {
  const interrupted = untilInterrupted();
  const app = await openApp(configFile);
  try {
    const { discord } = app.config;
    if (!discord) throw new UsageError(`${configFile}:1: discord: is required to start the bot`);
    if (!discord.channel)
      app.log.warn('With no discord.channel, the watch is off and terminal runs are not announced');
    // Before Discord, so that a rollback resumes even while Discord is down.
    await app.startWorking();
    await app.startChores();
    await serveDiscord(discord, app, interrupted);
  } finally {
    await app.close();
  }
}
