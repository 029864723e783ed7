import { randomUUID } from 'node:crypto';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { z } from 'zod';
import type { Actor } from '../access/roles.ts';
import { plainText } from '../common/blocks.ts';
import { messageOf, UsageError } from '../common/errors.ts';
import { printable } from '../common/format.ts';
import { pause } from '../common/time.ts';
import { type App, openApp } from '../main.ts';
import { parseCommand } from '../requests/command-text.ts';
import { runFolder } from '../runs/advance.ts';
import { hasStopped, type Prompt, type Run } from '../runs/record.ts';
import { untilInterrupted } from './signals.ts';
import { askAtTerminal, decideUnattended } from './terminal-prompts.ts';

export interface RunOptions {
  config: string;
  yes?: boolean;
  json?: boolean;
}

const tell = (text: string): void => console.error(printable(text));

/** Whoever can read the config has the keys to the machines anyway. */
function terminalUser(): Actor {
  const id = String(process.getuid?.());
  let name = `uid ${id}`;
  try {
    name = userInfo().username;
  } catch {
    // A container's user may have no name.
  }
  return {
    via: 'terminal',
    id,
    name: process.env.SUDO_USER ? `${process.env.SUDO_USER} as ${name}` : name,
    rights: [{ role: 'admin' }],
  };
}

/** Follows runs from a terminal: prints their lines, answers their prompts, and works the queues if nobody else does. */
class Session {
  readonly actor = terminalUser();
  readonly #interrupted = untilInterrupted();
  #asking?: { number: number; withdrawn: AbortController };

  constructor(
    private readonly app: App,
    private readonly yes: boolean,
  ) {}

  async follow(id: string): Promise<Run> {
    const { desk, store } = this.app.runs;
    let cursor = 0;
    let hasCancelled = false;
    for await (const _ of desk.changes.of(id)) {
      if (!this.app.runs.isWorking && !(await this.app.runs.hasWorker().catch(() => true)))
        await this.app.startWorking();
      const run = await store.get(id);
      if (!run) break;
      for (const event of await store.events(id, cursor)) {
        cursor = event.sequence;
        if (event.type === 'line') tell(event.text);
        if (event.type === 'prompt') tell(`\n${plainText(event.prompt.blocks)}\n`);
      }
      if (this.#asking?.number !== run.prompt?.number) {
        this.#asking?.withdrawn.abort();
        this.#asking = run.prompt && { number: run.prompt.number, withdrawn: new AbortController() };
        if (run.prompt && this.#asking) void this.#answer(id, run.prompt, this.#asking.withdrawn.signal);
      }
      if (hasStopped(run)) return run;
      if (this.#interrupted.aborted && !hasCancelled) {
        hasCancelled = true;
        await desk.cancel(id, this.actor).then(
          () => tell('Cancelling…'),
          (error) => tell(messageOf(error)),
        );
      }
    }
    throw new UsageError(`Run ${id} is no longer stored.`);
  }

  /** With no bot up, leaving now would strand a rollback that this process has picked up. */
  async finishOtherWork(): Promise<void> {
    if (!this.app.runs.isWorking) return;
    do await pause(50);
    while (!this.#interrupted.aborted && (await this.app.runs.hasWorkNow()));
  }

  async #answer(id: string, prompt: Prompt, withdrawn: AbortSignal): Promise<void> {
    const isAttended = !this.yes && process.stdin.isTTY;
    if (!isAttended && prompt.kind === 'offer') return;
    while (!withdrawn.aborted) {
      const decision = isAttended
        ? await askAtTerminal(prompt, withdrawn)
        : decideUnattended(prompt, this.yes);
      if (!decision) return;
      if (!isAttended && decision.choice === 'cancel') {
        tell(
          this.yes
            ? '--yes answers confirmations only, so this cancels.'
            : 'No terminal and no --yes, so this cancels.',
        );
      }
      try {
        await this.app.runs.desk.answer(id, { ...decision, prompt: prompt.number, actor: this.actor });
        return;
      } catch (error) {
        tell(messageOf(error));
        await pause(500, withdrawn);
      }
    }
  }
}

/** Returns the exit code. */
export async function run(text: string, options: RunOptions): Promise<number> {
  const app = await openApp(options.config, 'warn');
  try {
    const session = new Session(app, options.yes ?? false);
    const { command, values } = parseCommand(text, app.reception.commands);
    const announceIn = app.config.discord?.channel;
    const channel = announceIn === undefined ? undefined : { id: announceIn, isThread: false };
    const { id } = await app.reception.submit(command.name, values, session.actor, {
      requestId: randomUUID(),
      channel,
    });

    let ended = await session.follow(id);
    const resumed = z.object({ resumed: z.string() }).safeParse(ended.result);
    if (resumed.success) ended = await session.follow(resumed.data.resumed);
    await session.finishOtherWork();

    const report = printable(plainText(ended.report?.blocks ?? []));
    if (options.json)
      console.log(JSON.stringify({ id: ended.id, state: ended.state, result: ended.result ?? null }));
    if (ended.state !== 'succeeded') tell(`${report}\nRun ${ended.id}: ${ended.state}`);
    else if (!options.json) console.log(report);
    if (ended.report?.attachment)
      tell(`More in ${join(runFolder(app.config.stateDir, ended.id), ended.report.attachment)}`);
    if (ended.state === 'succeeded') return 0;
    return ended.badTarget ? 2 : 1;
  } finally {
    await app.close();
  }
}
