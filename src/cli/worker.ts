import { once } from 'node:events';
import { openApp } from '../main.ts';
import { untilInterrupted } from './signals.ts';

/** Works the queues beside a bot, with which it shares Redis and the state folder. */
export async function worker(configFile: string): Promise<void> {
  const interrupted = untilInterrupted();
  const app = await openApp(configFile);
  await app.startWorking();
  app.log.info('Working');
  if (!interrupted.aborted) await once(interrupted, 'abort');
  await app.close();
}
