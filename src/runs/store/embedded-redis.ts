import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { Failure, raise } from '../../common/errors.ts';
import { lastLines } from '../../common/format.ts';
import type { Log } from '../../common/log.ts';
import { runProgram, signalProcess } from '../../common/program.ts';
import { pause, SECOND } from '../../common/time.ts';

const LONGEST_SOCKET_PATH = 100;
const START_TIMEOUT_MS = 20 * SECOND;
const STOP_TIMEOUT_MS = 10 * SECOND;
/** Time for a service manager to restart the bot. A later one only has to start Redis again. */
const UNUSED_FOR_MS = 15 * SECOND;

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

/** Each Slipway process holds a shared lock on this file, which the kernel drops however the process ends. */
const USERS_LOCK = 'users.lock';

/**
 * Runs Redis, and stops it once that lock has stayed free for $1 seconds. The script leads a process group
 * of its own, so `kill 0` reaches only itself and Redis.
 */
const KEEPER = `
unused_for=$1
shift
redis-server "$@" &
redis=$!
(
  while flock 3 && flock --unlock 3 && sleep "$unused_for"; do
    flock --nonblock 3 && kill 0
  done
) 3>>${USERS_LOCK} &
wait "$redis"
kill 0
`;

function notInstalled(program: string): Failure {
  return new Failure(`${program} is not on the PATH. Install it, or set redis.url in the config.`);
}

/** A `redis-server` in the state folder. It outlives a crash of the bot for a while, and the next bot reattaches. */
export class EmbeddedRedis {
  readonly socket: string;
  readonly #folder: string;
  readonly #released = new AbortController();
  #supervision?: Promise<void>;
  #usersLock?: number;

  constructor(
    stateDir: string,
    private readonly log: Log,
    private readonly unusedForMs = UNUSED_FOR_MS,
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
    await this.#joinUsers();
    await this.#ensureRunning();
    this.#supervision = this.#supervise();
  }

  /** Stops looking after it, and stops it too unless someone else still needs it. */
  async release(shutDown: boolean): Promise<void> {
    this.#released.abort();
    await this.#supervision;
    if (this.#usersLock !== undefined) closeSync(this.#usersLock);
    this.#usersLock = undefined;
    if (!shutDown || !(await this.#isListening())) return;
    const pid = Number(await readFile(join(this.#folder, SETTINGS.pidfile), 'utf8').catch(() => ''));
    if (!pid || !signalProcess(pid, 'SIGTERM')) return;
    const deadline = Date.now() + STOP_TIMEOUT_MS;
    while (Date.now() < deadline && (await this.#isListening())) await pause(25);
  }

  /** Node has no flock(2). The lock belongs to the open file, so it stays with us after the program exits. */
  async #joinUsers(): Promise<void> {
    this.#usersLock = openSync(join(this.#folder, USERS_LOCK), 'a', 0o600);
    const flock = spawn('flock', ['--shared', '--wait', String(STOP_TIMEOUT_MS / SECOND), '3'], {
      stdio: ['ignore', 'ignore', 'ignore', this.#usersLock],
    });
    const [code] = await once(flock, 'exit').catch(() => raise(notInstalled('flock')));
    if (code !== 0) throw new Failure(`Can't lock ${join(this.#folder, USERS_LOCK)}.`);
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
    await runProgram(['redis-server', '--version'], { timeoutMs: 10 * SECOND }).catch(() =>
      raise(notInstalled('redis-server')),
    );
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
    const keeper = ['/bin/sh', '-c', KEEPER, 'slipway-redis', String(this.unusedForMs / SECOND)];
    spawn('flock', ['--nonblock', '--no-fork', 'redis.lock', ...keeper, ...settings], {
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
