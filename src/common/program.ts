import { spawn } from 'node:child_process';
import { StringDecoder } from 'node:string_decoder';
import { codeOf, Failure } from './errors.ts';
import { formatDuration, lastLines } from './format.ts';

export interface ProgramResult {
  code: number;
  stdout: string;
  stderr: string;
}

export interface ProgramOptions {
  timeoutMs: number;
  signal?: AbortSignal;
  onErrorLine?: (line: string) => void;
}

const MOST_STDOUT = 16 * 1024 * 1024;
const MOST_STDERR = 64 * 1024;

/** Keeps the end of a stream, so that no program can fill the bot's memory. */
export class Capture {
  text = '';
  #partialLine = '';
  readonly #decoder = new StringDecoder();

  private constructor(
    private readonly most: number,
    private readonly onLine?: (line: string) => void,
  ) {}

  static pair(options: ProgramOptions): { stdout: Capture; stderr: Capture } {
    return { stdout: new Capture(MOST_STDOUT), stderr: new Capture(MOST_STDERR, options.onErrorLine) };
  }

  readonly add = (chunk: Buffer): void => {
    const text = this.#decoder.write(chunk);
    this.text = (this.text + text).slice(-this.most);
    if (!this.onLine) return;
    const lines = (this.#partialLine + text).split('\n');
    this.#partialLine = (lines.pop() ?? '').slice(0, this.most);
    for (const line of lines) this.onLine(line);
  };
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
    const { stdout, stderr } = Capture.pair(options);
    child.stdout.on('data', stdout.add);
    child.stderr.on('data', stderr.add);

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
      resolve({ code: code ?? 128, stdout: stdout.text, stderr: stderr.text });
    });
  });
}

/** The standard output of a program that succeeded; otherwise a failure with its last lines. */
export function outputOf(result: ProgramResult, what: string): string {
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
