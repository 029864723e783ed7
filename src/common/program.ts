import { spawn } from 'node:child_process';
import { StringDecoder } from 'node:string_decoder';
import { codeOf, Failure } from './errors.ts';
import { formatBytes, formatDuration, lastLines } from './format.ts';

export interface ProgramResult {
  code: number;
  stdout: string;
  stderr: string;
  /** Only the end of the standard output was kept. */
  isCut?: boolean;
}

export interface ProgramOptions {
  timeoutMs: number;
  signal?: AbortSignal;
  onErrorLine?: (line: string) => void;
}

const MOST_STDOUT = 4 * 1024 * 1024;
const MOST_STDERR = 64 * 1024;

/** Keeps the end of a stream, so that no program can fill the bot's memory. */
class Tail {
  text = '';
  isCut = false;
  #partialLine = '';
  readonly #decoder = new StringDecoder();

  constructor(
    private readonly most: number,
    private readonly onLine?: (line: string) => void,
  ) {}

  readonly add = (chunk: Buffer): void => {
    const text = this.#decoder.write(chunk);
    this.isCut ||= this.text.length + text.length > this.most;
    this.text = this.isCut ? (this.text + text).slice(-this.most) : this.text + text;
    if (!this.onLine) return;
    const lines = (this.#partialLine + text).split('\n');
    this.#partialLine = (lines.pop() ?? '').slice(0, MOST_STDERR);
    for (const line of lines) this.onLine(line);
  };
}

/** Collects a program's output, chunk by chunk. */
export class Capture {
  readonly #stdout = new Tail(MOST_STDOUT);
  readonly #stderr: Tail;

  constructor({ onErrorLine }: Partial<ProgramOptions> = {}) {
    this.#stderr = new Tail(MOST_STDERR, onErrorLine);
  }

  readonly stdout = (chunk: Buffer): void => this.#stdout.add(chunk);
  readonly stderr = (chunk: Buffer): void => this.#stderr.add(chunk);

  result(code: number): ProgramResult {
    return { code, stdout: this.#stdout.text, stderr: this.#stderr.text, isCut: this.#stdout.isCut };
  }
}

type LocalOptions = ProgramOptions & { env?: NodeJS.ProcessEnv; cwd?: string };

/** Runs a local program without a shell. A time-out or an abort ends its children too. */
export function runProgram(argv: readonly string[], options: LocalOptions): Promise<ProgramResult> {
  const [program = '', ...args] = argv;
  options.signal?.throwIfAborted();
  return new Promise((resolve, reject) => {
    const child = spawn(program, args, {
      cwd: options.cwd,
      env: { ...process.env, ...options.env },
      stdio: ['ignore', 'pipe', 'pipe'],
      detached: true,
    });
    const capture = new Capture(options);
    child.stdout.on('data', capture.stdout);
    child.stderr.on('data', capture.stderr);

    const stop = (reason: unknown): void => {
      if (child.pid) signalProcess(-child.pid, 'SIGTERM');
      reject(reason);
    };
    const abort = (): void => stop(options.signal?.reason);
    const timer = setTimeout(
      () => stop(new Failure(`${program} took longer than ${formatDuration(options.timeoutMs)}`)),
      options.timeoutMs,
    );
    options.signal?.addEventListener('abort', abort);
    child.on('error', (error) =>
      reject(
        codeOf(error) === 'ENOENT' ? new Failure(`${program} is not installed, or not on the PATH`) : error,
      ),
    );
    child.on('close', (code) => {
      clearTimeout(timer);
      options.signal?.removeEventListener('abort', abort);
      resolve(capture.result(code ?? 128));
    });
  });
}

/** The standard output of a program that succeeded; otherwise a failure with its last lines. */
export function outputOf(result: ProgramResult, what: string): string {
  if (result.code === 0 && result.isCut)
    throw new Failure(`${what} printed more than the limit of ${formatBytes(MOST_STDOUT)}`);
  if (result.code === 0) return result.stdout;
  const lines = lastLines(result.stderr || result.stdout, 12);
  if (!lines.includes('\n')) throw new Failure(`${what} failed: ${lines || `exit ${result.code}`}`);
  throw new Failure(`${what} failed (exit ${result.code})`, { details: [{ code: lines }] });
}

/** False if the process is gone. A negative id means its whole group. */
export function signalProcess(pid: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, signal);
  } catch (error) {
    if (codeOf(error) === 'ESRCH') return false;
    throw error;
  }
}
