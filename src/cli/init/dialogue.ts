import { createInterface, type Interface } from 'node:readline';
import { Writable } from 'node:stream';
import { Failure } from '../../common/errors.ts';
import { printable } from '../../common/format.ts';
import { findName } from '../../common/names.ts';

/** The person at the terminal. With nobody there, every question gets its default. */
export class Dialogue {
  #terminal?: { reader: Interface; lines: AsyncIterator<string> };
  #isHidden = false;

  constructor(readonly isAttended: boolean) {}

  tell(text: string): void {
    console.log(printable(text));
  }

  async ask(question: string, fallback = ''): Promise<string> {
    if (!this.isAttended) return fallback;
    return (await this.#read(`${question}${fallback && ` [${fallback}]`}: `)) || fallback;
  }

  async askSecret(question: string): Promise<string> {
    if (!this.isAttended) return '';
    process.stdout.write(`${question}: `);
    this.#isHidden = true;
    try {
      return await this.#read('');
    } finally {
      this.#isHidden = false;
      process.stdout.write('\n');
    }
  }

  /** By its number or its name. A lone choice needs no question. */
  async choose<T extends { name: string }>(
    question: string,
    choices: T[],
    fallback?: T,
  ): Promise<T | undefined> {
    if (choices.length <= 1 || !this.isAttended) return choices.length === 1 ? choices[0] : fallback;
    const names = choices.map(({ name }) => name);
    this.tell(names.map((name, index) => `  ${index + 1}. ${name}`).join('\n'));
    for (;;) {
      const answer = await this.ask(question, fallback?.name);
      const choice = choices[names.indexOf(findName(answer, names) ?? '')] ?? choices[Number(answer) - 1];
      if (choice || !answer) return choice;
    }
  }

  close(): void {
    this.#terminal?.reader.close();
  }

  async #read(prompt: string): Promise<string> {
    this.#terminal ??= this.#open();
    const { reader, lines } = this.#terminal;
    reader.setPrompt(printable(prompt));
    reader.prompt();
    const { value, done } = await lines.next();
    if (done) throw new Failure('Stopped. Nothing was written.');
    return value.trim();
  }

  #open(): { reader: Interface; lines: AsyncIterator<string> } {
    const output = new Writable({
      write: (chunk, _, written) => {
        if (!this.#isHidden) process.stdout.write(chunk);
        written();
      },
    });
    const reader = createInterface({ input: process.stdin, output, terminal: true, historySize: 0 });
    // Ctrl-C is a keystroke while the terminal is raw, also between questions.
    reader.on('SIGINT', () => {
      reader.close();
      process.kill(process.pid, 'SIGINT');
    });
    return { reader, lines: reader[Symbol.asyncIterator]() };
  }
}
