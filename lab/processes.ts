import { type ChildProcess, spawn } from 'node:child_process';
import { EventEmitter } from 'node:events';
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { signalProcess } from '../src/common/program.ts';
import { SECOND } from '../src/common/time.ts';

/** A process that the lab started, in a group of its own. */
export class LabProcess {
  readonly exited: Promise<void>;
  #isRunning = true;

  constructor(readonly child: ChildProcess) {
    this.exited = new Promise((resolve) => {
      const end = (): void => {
        this.#isRunning = false;
        resolve();
      };
      child.once('exit', end).once('error', end);
    });
  }

  /** Absent once it has exited. */
  get pid(): number | undefined {
    return this.#isRunning ? this.child.pid : undefined;
  }

  signal(signal: NodeJS.Signals): void {
    if (this.pid) signalProcess(-this.pid, signal);
  }

  async stop(signal: NodeJS.Signals = 'SIGKILL', graceMs = 10 * SECOND): Promise<void> {
    this.signal(signal);
    this.signal('SIGCONT');
    const timer = setTimeout(() => this.signal('SIGKILL'), graceMs);
    await this.exited;
    clearTimeout(timer);
  }
}

/** Starts the lab's processes, logs their output, and makes sure that none outlives the lab. */
export class Processes {
  readonly events = new EventEmitter<{ started: [process: LabProcess, logName: string] }>();
  readonly #running = new Set<LabProcess>();
  #isClosed = false;

  constructor(readonly logDir: string) {
    mkdirSync(logDir, { recursive: true });
  }

  start(
    logName: string,
    argv: string[],
    options: { env?: NodeJS.ProcessEnv; piped?: boolean } = {},
  ): LabProcess {
    if (this.#isClosed) throw new Error('The lab is stopping');
    const log = openSync(join(this.logDir, `${logName}.log`), 'a');
    // The kernel kills them if the lab itself is killed.
    const child = spawn('setpriv', ['--pdeathsig', 'KILL', '--', ...argv], {
      env: options.env ?? { PATH: process.env.PATH },
      stdio: options.piped ? ['pipe', 'pipe', log] : ['ignore', log, log],
      detached: true,
    });
    closeSync(log);
    const started = new LabProcess(child);
    this.#running.add(started);
    void started.exited.then(() => this.#running.delete(started));
    this.events.emit('started', started, logName);
    return started;
  }

  async stopAll(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#running].map((running) => running.stop()));
  }
}
