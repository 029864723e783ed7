import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, createReadStream, fstatSync, openSync, statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { Failure, messageOf, raise } from '../../common/errors.ts';
import { lastLines } from '../../common/format.ts';
import type { Log } from '../../common/log.ts';
import { runProgram, signalProcess } from '../../common/program.ts';
import { pause, SECOND } from '../../common/time.ts';
import { RedisData } from './redis-data.ts';

const LONGEST_SOCKET_PATH = 100;
const START_TIMEOUT_MS = 20 * SECOND;
const STOP_TIMEOUT_MS = 10 * SECOND;
/** Time for a service manager to restart the bot. A later one only has to start Redis again. */
const UNUSED_FOR_MS = 15 * SECOND;
/** After a move back to the disk has failed, since each try stops Redis. */
const STAY_IN_MEMORY_MS = 30 * SECOND;
/** In Redis's log, when it exits because of what is in its files. */
const DAMAGED =
  /(reading|loading)[^\n]* (append only file|AOF|RDB)|AOF manifest|append log file[^\n]* exist/i;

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

/** Node has no flock(2). The lock belongs to the open file, so it stays with us after the program exits. */
async function lock(descriptor: number, kind: '--shared' | '--exclusive', waitMs: number): Promise<boolean> {
  const flock = spawn('flock', [kind, '--wait', String(waitMs / SECOND), '3'], {
    stdio: ['ignore', 'ignore', 'ignore', descriptor],
  });
  const [code] = await once(flock, 'exit').catch(() => raise(notInstalled('flock')));
  return code === 0;
}

function openIfPossible(path: string, flags: 'r' | 'a'): number | undefined {
  try {
    return openSync(path, flags, 0o600);
  } catch {
    return undefined;
  }
}

/** False once the file has been deleted, as with its folder. */
const isStillThere = (descriptor: number): boolean => fstatSync(descriptor).nlink > 0;

/** A `redis-server` in the state folder. It outlives a crash of the bot for a while, and the next bot reattaches. */
export class EmbeddedRedis {
  readonly #data: RedisData;
  readonly #released = new AbortController();
  #supervision?: Promise<void>;
  #usersLock?: { folder: string; descriptor: number };
  #openFolder?: { folder: string; descriptor: number };
  #staysInMemoryUntil = 0;
  /** What people have yet to be told. */
  readonly news: string[] = [];

  constructor(
    private readonly stateDir: string,
    private readonly log: Log,
    private readonly unusedForMs = UNUSED_FOR_MS,
  ) {
    this.#data = new RedisData(stateDir);
  }

  /** It moves with the data. */
  get socket(): string {
    const { folder } = this.#data;
    const socket = join(folder, SETTINGS.unixsocket);
    if (Buffer.byteLength(socket) <= LONGEST_SOCKET_PATH) return socket;
    // A socket's path is limited in length, but a folder's descriptor gives any folder a short one.
    if (this.#openFolder?.folder !== folder || !isStillThere(this.#openFolder.descriptor)) {
      const descriptor = openIfPossible(folder, 'r');
      if (descriptor === undefined) return socket;
      if (this.#openFolder) closeSync(this.#openFolder.descriptor);
      this.#openFolder = { folder, descriptor };
    }
    return `/proc/self/fd/${this.#openFolder.descriptor}/${SETTINGS.unixsocket}`;
  }

  /** Why what Redis holds would not outlast a reboot, if it would not. */
  get problem(): string | undefined {
    if (!this.#data.inMemory) return undefined;
    return this.#data.whyNotOnDisk() ?? `Redis has yet to move from memory back to ${this.#data.onDisk}.`;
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
    this.#leaveUsers();
    if (shutDown) await this.#stop();
  }

  async #stop(): Promise<void> {
    if (!(await this.#isListening())) return;
    const pid = Number(await readFile(join(this.#data.folder, SETTINGS.pidfile), 'utf8').catch(() => ''));
    if (!pid || !signalProcess(pid, 'SIGTERM')) return;
    const deadline = Date.now() + STOP_TIMEOUT_MS;
    while (Date.now() < deadline && (await this.#isListening())) await pause(25);
  }

  async #joinUsers(): Promise<void> {
    const { folder } = this.#data;
    if (this.#usersLock?.folder === folder && isStillThere(this.#usersLock.descriptor)) return;
    this.#leaveUsers();
    const descriptor =
      openIfPossible(join(folder, USERS_LOCK), 'a') ?? openIfPossible(join(folder, USERS_LOCK), 'r');
    if (descriptor === undefined) return;
    this.#usersLock = { folder, descriptor };
    if (!(await lock(descriptor, '--shared', STOP_TIMEOUT_MS)))
      throw new Failure(`Can't lock ${join(folder, USERS_LOCK)}.`);
  }

  #leaveUsers(): void {
    if (this.#usersLock) closeSync(this.#usersLock.descriptor);
    this.#usersLock = undefined;
  }

  async #supervise(): Promise<void> {
    for (;;) {
      await pause(SECOND, this.#released.signal);
      if (this.#released.signal.aborted) return;
      await this.#ensureRunning().catch((error) => this.log.error({ err: error }, 'Redis does not start'));
    }
  }

  get #mayMoveToDisk(): boolean {
    return (
      Boolean(this.#data.inMemory) && Date.now() >= this.#staysInMemoryUntil && !this.#data.whyNotOnDisk()
    );
  }

  async #ensureRunning(): Promise<void> {
    await this.#joinUsers();
    if (!this.#mayMoveToDisk && (await this.#isListening())) return;
    await runProgram(['redis-server', '--version'], { timeoutMs: 10 * SECOND }).catch(() =>
      raise(notInstalled('redis-server')),
    );
    // One process at a time moves the data and starts Redis. A folder can be locked even when it is read-only.
    const turn = openIfPossible(this.stateDir, 'r');
    try {
      if (turn !== undefined) await lock(turn, '--exclusive', START_TIMEOUT_MS);
      if (this.#mayMoveToDisk) await this.#moveToDisk();
      if (!(await this.#isListening())) await this.#launch();
    } finally {
      if (turn !== undefined) closeSync(turn);
    }
  }

  async #moveToDisk(): Promise<void> {
    try {
      await this.#stop();
      if (await this.#isListening()) throw new Error('it did not stop');
      await this.#data.moveToDisk();
      this.log.info(`Redis is back in ${this.#data.onDisk}`);
    } catch (error) {
      this.#staysInMemoryUntil = Date.now() + STAY_IN_MEMORY_MS;
      this.log.warn({ err: error }, 'Redis stays in memory');
    }
  }

  async #moveToMemoryIfNeeded(): Promise<void> {
    const problem = !this.#data.inMemory && this.#data.whyNotOnDisk();
    if (!problem) return;
    await this.#data
      .moveToMemory()
      .catch((error) =>
        raise(new Failure(`${problem} Redis can't run in memory either: ${messageOf(error)}`)),
      );
    this.log.error(`${problem} Until that is over, Redis runs in memory, for reads and rollbacks`);
  }

  async #launch(): Promise<void> {
    const deadline = Date.now() + START_TIMEOUT_MS;
    let said = '';
    while (Date.now() < deadline) {
      await this.#moveToMemoryIfNeeded();
      await this.#joinUsers();
      const logFile = join(this.#data.folder, SETTINGS.logfile);
      const logged = statSync(logFile, { throwIfNoEntry: false })?.size ?? 0;
      let hasExited = false;
      this.#spawn(() => {
        hasExited = true;
      });
      while (!hasExited && Date.now() < deadline) {
        await pause(25);
        if (await this.#hasLoaded()) return;
      }
      said = await text(createReadStream(logFile, { start: logged })).catch(() => '');
      if (hasExited && DAMAGED.test(said)) await this.#setAside(said);
      else await pause(250);
    }
    throw new Failure(`Redis did not start in ${this.#data.folder}.\n${lastLines(said, 5)}`);
  }

  async #setAside(said: string): Promise<void> {
    const kept = await this.#data.setAside();
    this.log.error({ redisLog: lastLines(said, 5), kept }, "Redis can't load its data");
    this.news.push(
      `Redis could not load its data, and has started empty. The damaged copy is ${kept.join(' and ')}.`,
    );
  }

  /** The lock keeps two servers off one append-only file. */
  #spawn(onExit: () => void): void {
    const settings = Object.entries(SETTINGS).flatMap(([key, value]) => [`--${key}`, value]);
    const keeper = ['/bin/sh', '-c', KEEPER, 'slipway-redis', String(this.unusedForMs / SECOND)];
    spawn('flock', ['--nonblock', '--no-fork', 'redis.lock', ...keeper, ...settings], {
      cwd: this.#data.folder,
      detached: true,
      stdio: 'ignore',
    })
      .on('error', (error) => this.log.error({ err: error }, 'Redis does not start'))
      .on('close', onExit)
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

  /** Redis listens before it reads its files, and may yet exit over them. */
  #hasLoaded(): Promise<boolean> {
    return new Promise((resolve) => {
      const socket = connect(this.socket, () => socket.write('PING\r\n'))
        .setTimeout(SECOND, () => socket.destroy())
        .on('data', (reply) => {
          resolve(String(reply).startsWith('+PONG'));
          socket.destroy();
        })
        .on('error', () => undefined)
        .on('close', () => resolve(false));
    });
  }
}
