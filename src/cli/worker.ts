import { once } from 'node:events';
import { openApp } from '../main.ts';
import { checkListenFlag, runService, type ServiceOptions } from './service.ts';
import { untilInterrupted } from './signals.ts';

/** Works the queues beside a bot, with which it shares Redis and the state folder. */
export async function worker(configFile: string, { listen }: Partial<ServiceOptions> = {}): Promise<void> {
  checkListenFlag(listen);
  const interrupted = untilInterrupted();
  const app = await openApp(configFile);
  // `monitoring.listen` is the bot's: the two read one config, and can't share a port.
  await runService(app, { listen }, async () => {
    await app.startWorking();
    app.log.info('Working');
    if (!interrupted.aborted) await once(interrupted, 'abort');
  });
}
