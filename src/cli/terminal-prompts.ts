import { createInterface, type Interface } from 'node:readline/promises';
import { printable } from '../common/format.ts';
import { pause } from '../common/time.ts';
import type { Choice, Prompt } from '../runs/api/record.ts';

export interface Decision {
  choice: string;
  typed?: string;
}

const DRAIN_INPUT_MS = 60;

const ignore = (): void => undefined;

/** With nobody to ask. `--yes` confirms, but never picks a way around a guard; nothing means keep waiting. */
export function decideUnattended({ choices }: Prompt, yes: boolean): Decision | undefined {
  const choice = (yes ? ['confirm', 'again', 'decline', 'cancel', 'leave'] : ['cancel', 'leave'])
    .map((id) => choices.find((offered) => offered.id === id))
    .find(Boolean);
  return choice && { choice: choice.id, typed: choice.typed };
}

/** A key that was pressed during a long build must not confirm a plan that nobody has read. */
async function dropTypedAhead(): Promise<void> {
  process.stdin.setRawMode(true).on('data', ignore).resume();
  await pause(DRAIN_INPUT_MS);
  process.stdin.off('data', ignore);
}

/** A question at the terminal. */
export class TerminalQuestion {
  #terminal?: Interface;

  constructor(
    private readonly choices: Choice[],
    private readonly withdrawn: AbortSignal,
  ) {}

  /** `interrupted` is Ctrl-C or Ctrl-D. Nothing if it is withdrawn first, as when someone answers in Discord. */
  async ask(): Promise<Decision | 'interrupted' | undefined> {
    if (process.stdin.readableEnded) return 'interrupted';
    // A terminal that has closed fails every call, and the run must still be cancelled.
    process.stdin.off('error', ignore).on('error', ignore);
    await dropTypedAhead();
    const terminal = createInterface({ input: process.stdin, output: process.stderr, historySize: 0 });
    const closed = new AbortController();
    for (const event of ['SIGINT', 'close', 'error']) terminal.on(event, () => closed.abort());
    const signal = AbortSignal.any([this.withdrawn, closed.signal]);
    const read = (question: string): Promise<string> => terminal.question(printable(question), { signal });
    this.#terminal = terminal;
    try {
      const { id, typed } = await this.#choose(read);
      return { choice: id, typed: typed && (await read(`Type ${typed} to confirm: `)) };
    } catch {
      return this.withdrawn.aborted ? undefined : 'interrupted';
    } finally {
      this.#terminal = undefined;
      terminal.close();
    }
  }

  /** Prints above the line that is being typed, and leaves that as it was. */
  above(print: () => void): void {
    if (this.#terminal) process.stderr.write('\r\x1b[2K');
    print();
    this.#terminal?.prompt(true);
  }

  async #choose(read: (question: string) => Promise<string>): Promise<Choice> {
    const menu = this.choices.map(({ label }, index) => `  [${index + 1}] ${printable(label)}\n`);
    process.stderr.write(menu.join(''));
    for (;;) {
      const answer = (await read('Choose a number: ')).trim();
      const choice = this.choices.find((_, index) => answer === String(index + 1));
      if (choice) return choice;
      if (answer) process.stderr.write(`Type a number from 1 to ${this.choices.length}.\n`);
    }
  }
}
