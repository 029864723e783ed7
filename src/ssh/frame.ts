import { randomBytes } from 'node:crypto';
import { Capture, type ProgramOptions, type ProgramResult } from '../common/program.ts';
import type { Script } from './shell.ts';

const CODE_DIGITS = 3;
/** What OpenSSH exits with when a command could not be run. */
const NOT_RUN = 255;
const NEWLINE = 0x0a;

type Sink = (chunk: Buffer) => void;

/** Splits one stream at its two marks, wherever its chunks end. What follows the second mark is dropped. */
class MarkedStream {
  hasBegun = false;
  /** The exit code that follows the second mark. */
  code?: number;
  #held = Buffer.alloc(0);

  constructor(
    private readonly mark: string,
    private readonly before: Sink,
    private readonly inside: Sink,
  ) {}

  readonly add = (chunk: Buffer): void => {
    if (this.code !== undefined) return;
    this.#held = Buffer.concat([this.#held, chunk]);
    if (!this.hasBegun) {
      if (!this.#passUpTo(`${this.mark}-begin`, this.before)) return;
      this.#take(`${this.mark}-begin`.length);
      this.hasBegun = true;
    }
    const end = `${this.mark}-end`;
    if (this.#passUpTo(end, this.inside) && this.#held.length >= end.length + CODE_DIGITS)
      this.code = Number(this.#held.toString('latin1', end.length, end.length + CODE_DIGITS));
  };

  /** Hands on what was held back in case it was the start of a mark. */
  flush(): void {
    if (this.code === undefined) (this.hasBegun ? this.inside : this.before)(this.#take(this.#held.length));
  }

  /** Passes on what can't be part of `mark`, and tells whether the mark is next. */
  #passUpTo(mark: string, sink: Sink): boolean {
    const at = this.#held.indexOf(mark);
    // A mark has no newline, so a whole line never waits.
    const safe = Math.max(this.#held.length - mark.length, this.#held.lastIndexOf(NEWLINE)) + 1;
    sink(this.#take(at < 0 ? safe : at));
    return at >= 0;
  }

  #take(bytes: number): Buffer {
    const taken = this.#held.subarray(0, bytes);
    this.#held = this.#held.subarray(bytes);
    return taken;
  }
}

/** Sets one script's output and exit code apart from whatever the login shell prints around it. */
export class Frame {
  readonly stdout: MarkedStream;
  readonly stderr: MarkedStream;
  readonly #nonce = randomBytes(16).toString('hex');
  readonly #ofLogin = new Capture();
  readonly #ofScript: Capture;

  constructor(options: Partial<ProgramOptions> = {}) {
    this.#ofScript = new Capture(options);
    this.stdout = new MarkedStream(`${this.#nonce}-out`, this.#ofLogin.stdout, this.#ofScript.stdout);
    this.stderr = new MarkedStream(`${this.#nonce}-err`, this.#ofLogin.stderr, this.#ofScript.stderr);
  }

  /**
   * The input for `sh -s`. The braces keep a script that was cut short in transit from running at all, and the
   * subshell keeps its `exit` from skipping the end marks. No mark is spelled out, in case the input is echoed.
   * The marks on stderr are outermost, in case the login shell has merged the two streams.
   */
  around(script: Script): string {
    return `{ printf %s-err-begin ${this.#nonce} >&2; printf %s-out-begin ${this.#nonce}; (
${script.text}
)
printf %s-out-end%0${CODE_DIGITS}d ${this.#nonce} $?; printf %s-err-end%0${CODE_DIGITS}d ${this.#nonce} 0 >&2
} </dev/null
`;
  }

  /** Call it once the channel has closed. There is no result if the script may or may not have finished. */
  result(loginCode: number | null | undefined): ProgramResult | undefined {
    this.stdout.flush();
    this.stderr.flush();
    if (this.stdout.code !== undefined) return this.#ofScript.result(this.stdout.code);
    if (this.stdout.hasBegun || this.stderr.hasBegun || typeof loginCode !== 'number') return undefined;

    // The script never ran, so what was printed instead is the reason.
    const { stdout, stderr } = this.#ofLogin.result(loginCode);
    const unexplained = loginCode === 0 ? 'The login shell ended without running the command.' : '';
    const reason = [(stderr || stdout).trimEnd(), unexplained].filter(Boolean).join('\n');
    if (reason) this.#ofScript.stderr(Buffer.from(`${reason}\n`));
    return this.#ofScript.result(loginCode || NOT_RUN);
  }
}
