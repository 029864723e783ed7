import { spawn } from 'node:child_process';
import { mkdirSync, openSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { Failure } from '../common/errors.ts';
import { lastLines } from '../common/format.ts';
import type { Log } from '../common/log.ts';
import { runProgram, signalProcess } from '../common/program.ts';
import { pause, SECOND } from '../common/time.ts';

const LONGEST_SOCKET_PATH = 100;
const START_TIMEOUT_MS = 20 * SECOND;
const STOP_TIMEOUT_MS = 10 * SECOND;

const SETTINGS = {
  port: '0',
  unixsocket: 'redis.sock',
  unixsocketperm: '600',
  pidfile: 'redis.pid',
  logfile: 'redis.log',
  loglevel: 'warning',
  appendonly: 'yes',
  // An intent that was acknowledged must survive a power cut, or its effect could happen twice.
  appendfsync: 'always',
  save: '',
  'maxmemory-policy': 'noeviction',
};

/** A `redis-server` in the state folder. It outlives a crash of the bot, and the next bot reattaches. */
export class EmbeddedRedis {
  readonly socket: string;
  readonly #folder: string;
  readonly #released = new AbortController();
  #supervision?: Promise<void>;

  constructor(
    stateDir: string,
    private readonly log: Log,
  ) {
    this.#folder = join(stateDir, 'redis');
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    const socket = join(this.#folder, SETTINGS.unixsocket);
    // A socket's path is limited in length, but a folder's descriptor gives any folder a short one.
    this.socket =
      Buffer.byteLength(socket) <= LONGEST_SOCKET_PATH
        ? socket
        : `/proc/self/fd/${openSync(this.#folder, 'r')}/${SETTINGS.unixsocket}`;
  }

  /** Starts it unless it is running, and again whenever it dies. */
  async start(): Promise<void> {
    await this.#ensureRunning();
    this.#supervision = this.#supervise();
  }

  /** Stops looking after it, and stops it too unless someone else still needs it. */
  async release(shutDown: boolean): Promise<void> {
    this.#released.abort();
    await this.#supervision;
    if (!shutDown || !(await this.#isListening())) return;
    const pid = Number(await readFile(join(this.#folder, SETTINGS.pidfile), 'utf8').catch(() => ''));
    if (!pid || !signalProcess(pid, 'SIGTERM')) return;
    const deadline = Date.now() + STOP_TIMEOUT_MS;
    while (Date.now() < deadline && (await this.#isListening())) await pause(25);
  }

  async #supervise(): Promise<void> {
    for (;;) {
      await pause(SECOND, this.#released.signal);
      if (this.#released.signal.aborted) return;
      await this.#ensureRunning().catch((error) => this.log.error({ err: error }, 'Redis does not start'));
    }
  }

  async #ensureRunning(): Promise<void> {
    if (await this.#isListening()) return;
    for (const program of ['redis-server', 'flock']) {
      await runProgram([program, '--version'], { timeoutMs: 10 * SECOND }).catch(() => {
        throw new Failure(`${program} is not on the PATH. Install it, or set redis.url in the config.`);
      });
    }
    const deadline = Date.now() + START_TIMEOUT_MS;
    for (let tries = 0; Date.now() < deadline; tries += 1) {
      if (tries % 40 === 0) this.#spawn();
      await pause(25);
      if (await this.#isListening()) return;
    }
    const log = await readFile(join(this.#folder, SETTINGS.logfile), 'utf8').catch(() => '');
    throw new Failure(`Redis did not start in ${this.#folder}.\n${lastLines(log, 5)}`);
  }

  /** The lock keeps two servers off one append-only file, when the bot and a terminal start together. */
  #spawn(): void {
    const settings = Object.entries(SETTINGS).flatMap(([key, value]) => [`--${key}`, value]);
    spawn('flock', ['--nonblock', '--no-fork', 'redis.lock', 'redis-server', ...settings], {
      cwd: this.#folder,
      detached: true,
      stdio: 'ignore',
    })
      .on('error', (error) => this.log.error({ err: error }, 'Redis does not start'))
      .unref();
  }

  #isListening(): Promise<boolean> {
    return new Promise((resolve) => {
      const socket = connect(this.socket, () => {
        socket.destroy();
        resolve(true);
      }).on('error', () => resolve(false));
    });
  }
}
