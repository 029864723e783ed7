import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { stripVTControlCharacters } from 'node:util';
import { join as shellLine } from 'shlex';
import { until } from '../../lab/wait.ts';

export const CTRL_C = '\x03';
export const CTRL_D = '\x04';

/** A program on a real pseudo-terminal, which util-linux's `script` provides. */
export class Pty {
  /** Everything that was sent to the screen, escapes included. */
  raw = '';
  #readUpTo = 0;

  constructor(argv) {
    const command = `stty columns 80 rows 24; exec ${shellLine(argv)}`;
    this.child = spawn('script', ['--quiet', '--return', '--command', command, '/dev/null'], {
      env: { ...process.env, TERM: 'xterm', SHELL: '/bin/sh' },
    });
    this.child.stdout.setEncoding('utf8').on('data', (text) => {
      this.raw += text;
    });
    this.exitCode = once(this.child, 'close').then(([code]) => code);
  }

  get text() {
    return stripVTControlCharacters(this.raw);
  }

  /** The lines that stay on the screen, without those that were drawn over. */
  get lines() {
    return this.raw.split(/\r*\n/).map((line) => stripVTControlCharacters(line.split('\x1b[2K').at(-1)));
  }

  /** Waits for this text, after whatever was waited for last. */
  async sees(text) {
    await until(`"${text}" on the terminal`, () => this.text.includes(text, this.#readUpTo)).catch(
      (error) => {
        throw new Error(`${error.message}\n${this.lines.join('\n')}`);
      },
    );
    this.#readUpTo = this.text.indexOf(text, this.#readUpTo) + text.length;
  }

  type(keys) {
    this.child.stdin.write(keys);
  }

  async answer(question, line) {
    await this.sees(question);
    this.type(`${line}\r`);
  }

  /** As when the window is closed, or the SSH connection drops. */
  hangUp() {
    this.child.kill('SIGKILL');
  }
}
