import { userInfo } from 'node:os';
import { plainText } from '../common/blocks.ts';
import { Failure, messageOf } from '../common/errors.ts';
import { pause, SECOND } from '../common/time.ts';
import type { App } from '../main.ts';
import type { Actor } from '../policy/roles.ts';
import type { Prompt, Run, RunEvent } from '../runs/api/record.ts';
import { hasStopped } from '../runs/api/status.ts';
import { type Screen, statusLine } from './screen.ts';
import { untilInterrupted } from './signals.ts';
import { type Decision, decideUnattended, TerminalQuestion } from './terminal-prompts.ts';

/** npm and sudo pass on a Ctrl-C that has reached this process already. */
const SAME_INTERRUPT_MS = SECOND;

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
export class Session {
  readonly actor = terminalUser();
  readonly #interrupted = untilInterrupted();
  #asking?: { number: number; withdrawn: AbortController };
  #question?: TerminalQuestion;
  readonly #answeredHere = new Set<number>();

  constructor(
    private readonly app: App,
    private readonly screen: Screen,
    private readonly yes: boolean,
  ) {}

  /** The run once it has stopped, or nothing if a second Ctrl-C left it to carry on. */
  async follow(id: string): Promise<Run | undefined> {
    const over = new AbortController();
    try {
      return await Promise.race([this.#watch(id, over.signal), this.#heedInterrupts(id, over.signal)]);
    } finally {
      over.abort();
      this.#asking?.withdrawn.abort();
      this.#asking = undefined;
      this.#answeredHere.clear();
      this.screen.clearStatus();
    }
  }

  /** Only of those that no bot has told of. */
  async tellOfLosses(): Promise<void> {
    for (const blocks of await this.app.reportLosses().catch(() => [])) this.#tell(`${plainText(blocks)}\n`);
  }

  /** With no bot up, leaving now would strand a rollback that this process has picked up. */
  async finishOtherWork(): Promise<void> {
    if (!this.app.runs.isWorking) return;
    do await pause(50);
    while (!this.#interrupted.aborted && (await this.app.runs.hasWorkNow()));
  }

  async #watch(id: string, over: AbortSignal): Promise<Run | undefined> {
    const { runs } = this.app;
    let cursor = 0;
    for await (const _ of runs.client.changes.of(id, over)) {
      if (!runs.isWorking && !(await runs.hasWorker().catch(() => true))) await this.app.startWorking();
      const run = await runs.store.get(id);
      if (!run) {
        await this.tellOfLosses();
        throw new Failure(`Redis has lost run ${id}. To see what it did:`, {
          details: [{ code: `/runs show ${id}` }],
        });
      }
      const isNewPrompt = this.#asking?.number !== run.prompt?.number;
      if (isNewPrompt) this.#asking?.withdrawn.abort();
      for (const event of await runs.store.events(id, cursor)) {
        cursor = event.sequence;
        this.#show(event);
      }
      if (isNewPrompt) {
        this.#asking = run.prompt && { number: run.prompt.number, withdrawn: new AbortController() };
        if (run.prompt && this.#asking) void this.#answer(id, run.prompt, this.#asking.withdrawn.signal);
      }
      if (hasStopped(run)) return run;
      if (!this.#question) this.screen.showStatus(statusLine(run, Date.now()));
    }
    return undefined;
  }

  #show(event: RunEvent): void {
    if (event.type === 'line') this.#tell(event.text);
    if (event.type === 'prompt') this.#tell(`\n${plainText(event.prompt.blocks)}\n`);
    if (event.type === 'prompt-closed' && !this.#answeredHere.has(event.number)) this.#tell(`${event.text}.`);
  }

  #tell(text: string): void {
    if (this.#question) this.#question.above(() => this.screen.tell(text));
    else this.screen.tell(text);
  }

  /** The first interrupt cancels the run. Settles on a second Ctrl-C, which stops the waiting. */
  #heedInterrupts(id: string, over: AbortSignal): Promise<undefined> {
    return new Promise((resolve) => {
      let cancelledAt = Number.POSITIVE_INFINITY;
      const cancel = (): void => {
        cancelledAt = Date.now();
        void this.app.runs.client
          .cancel(id, this.actor)
          .then(() => 'Cancelling…', messageOf)
          .then((text) => over.aborted || this.#tell(`${text} Ctrl-C again stops waiting for it.`));
      };
      const leave = (): void => {
        if (Date.now() - cancelledAt >= SAME_INTERRUPT_MS) resolve(undefined);
      };
      if (this.#interrupted.aborted) cancel();
      this.#interrupted.addEventListener('abort', cancel, { signal: over });
      process.on('SIGINT', leave);
      over.addEventListener('abort', () => process.off('SIGINT', leave));
    });
  }

  async #answer(id: string, prompt: Prompt, withdrawn: AbortSignal): Promise<void> {
    const isAttended = !this.yes && process.stdin.isTTY;
    if (!isAttended && prompt.kind === 'offer') return;
    while (!withdrawn.aborted) {
      const decision = isAttended ? await this.#ask(prompt, withdrawn) : this.#decide(prompt);
      if (!decision) return;
      if (decision === 'interrupted') {
        // While a question is open the terminal sends no signal. If the cancel is refused, it is asked again.
        process.kill(process.pid, 'SIGINT');
        await pause(SAME_INTERRUPT_MS, withdrawn);
        continue;
      }
      try {
        this.#answeredHere.add(prompt.number);
        await this.app.runs.client.answer(id, { ...decision, prompt: prompt.number, actor: this.actor });
        return;
      } catch (error) {
        this.#answeredHere.delete(prompt.number);
        this.#tell(messageOf(error));
        await pause(500, withdrawn);
      }
    }
  }

  async #ask({ choices }: Prompt, withdrawn: AbortSignal): Promise<Decision | 'interrupted' | undefined> {
    const question = new TerminalQuestion(choices, withdrawn);
    this.screen.clearStatus();
    this.#question = question;
    const answer = await question.ask();
    if (this.#question === question) this.#question = undefined;
    return answer;
  }

  #decide(prompt: Prompt): Decision | undefined {
    const decision = decideUnattended(prompt, this.yes);
    if (decision?.choice === 'cancel')
      this.#tell(
        this.yes
          ? '--yes answers confirmations only, so this cancels.'
          : 'No terminal and no --yes, so this cancels.',
      );
    return decision;
  }
}
