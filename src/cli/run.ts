import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { z } from 'zod';
import { plainText } from '../common/blocks.ts';
import { printable } from '../common/format.ts';
import { type App, openApp } from '../main.ts';
import type { Run } from '../runs/api/record.ts';
import { runFolder } from '../state/run-folders.ts';
import { Screen } from './screen.ts';
import { Session } from './session.ts';

export interface RunOptions {
  config: string;
  yes?: boolean;
  json?: boolean;
}

function printJson({ id, state, result = null }: Pick<Run, 'id' | 'state' | 'result'>): void {
  console.log(JSON.stringify({ id, state, result }));
}

/** Returns the exit code. */
function reportEnd(ended: Run, app: App, screen: Screen, { json }: RunOptions): number {
  const { headline = [], blocks = [] } = ended.report ?? {};
  const report = printable(plainText([headline, blocks].flat()));
  if (json) printJson(ended);
  if (ended.state !== 'succeeded') screen.tell(`${report}\nRun ${ended.id}: ${ended.state}`);
  else if (!json) console.log(report);
  if (ended.report?.attachment)
    screen.tell(`More in ${join(runFolder(app.config.stateDir, ended.id), ended.report.attachment)}`);
  if (ended.state === 'succeeded') return 0;
  return ended.badTarget ? 2 : 1;
}

async function reportLeaving(id: string, app: App, screen: Screen, { json }: RunOptions): Promise<number> {
  const run = await app.runs.client.store.get(id).catch(() => undefined);
  if (json) printJson(run ?? { id, state: 'running' });
  const outlook = app.runs.isWorking
    ? 'No bot is up, so it stays where it is until a bot or another `slipway run` starts'
    : 'The bot carries on with it';
  screen.tell(`Run ${id} has not ended. ${outlook}. To see how it went:\n    /runs show ${id}`);
  return 1;
}

/** Returns the exit code. */
export async function run(text: string, options: RunOptions): Promise<number> {
  const app = await openApp(options.config, 'warn');
  try {
    const screen = new Screen();
    const session = new Session(app, screen, options.yes ?? false);
    const { name, values } = app.dispatcher.parse(text);
    if (!(await app.runs.hasWorker().catch(() => true))) await session.tellOfLosses();
    const announceIn = app.config.discord?.channel;
    const channel = announceIn === undefined ? undefined : { id: announceIn, isThread: false };
    const submitted = await app.dispatcher.submit(name, values, session.actor, {
      requestId: randomUUID(),
      channel,
    });
    if (submitted.kind === 'change') screen.tell(`${submitted.title} · run ${submitted.id}`);

    let { id } = submitted;
    let ended = await session.follow(id);
    const resumed = z.object({ resumed: z.string() }).safeParse(ended?.result);
    if (resumed.success) {
      id = resumed.data.resumed;
      ended = await session.follow(id);
    }
    if (!ended) return await reportLeaving(id, app, screen, options);
    await session.finishOtherWork();
    return reportEnd(ended, app, screen, options);
  } finally {
    await app.close();
  }
}
