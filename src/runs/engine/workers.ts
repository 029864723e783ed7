import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { DelayedError, type Job, Queue, Worker } from 'bullmq';
import type { Redis } from 'ioredis';
import { MINUTE, pause, SECOND } from '../../common/time.ts';
import { ownTurn } from '../../common/turns.ts';
import { runFolderParents } from '../../state/run-folders.ts';
import type { Run } from '../api/record.ts';
import { hasEnded } from '../api/status.ts';
import type { Changes } from '../store/changes.ts';
import { QUEUE_PREFIX, type RunQueues } from '../store/queues.ts';
import { Disowned, type RunStore } from '../store/store.ts';
import { advance, type Engine, type Shared } from './advance.ts';
import { Claim } from './claim.ts';
import { HeadStarts } from './head-starts.ts';
import { Park } from './interruptions.ts';
import { SharedReads } from './shared-reads.ts';

/** A running worker picks up a dead one's job after its lock has run out and two checks have passed. */
const LOCK_MS = 6 * SECOND;
const STALL_CHECK_MS = 2 * SECOND;
/** A backstop: a lost wake-up costs this much at most. */
const LONGEST_PARK_MS = MINUTE;
const SWEEP_EVERY_MS = 3 * SECOND;
const SWEEPS_PER_CLEAN_UP = 100;
const CONCURRENCY = { read: 64, change: 8 };

export interface WorkerParts {
  connection: Redis;
  store: RunStore;
  queues: RunQueues;
  changes: Changes;
}

/** What others may write to a run that its parked job must wake up for. */
function wakeUpReasons(run: Run | undefined): string {
  return JSON.stringify([
    run?.prompt?.number,
    run?.cancelledBy,
    run?.pauseRequest,
    run?.attempt,
    run && hasEnded(run),
  ]);
}

/** Works both queues until stopped. */
export class Workers<W> {
  readonly #workers: Worker[];
  readonly #claims = new Set<Claim>();
  readonly #shared: Shared;
  readonly #stopping = new AbortController();

  constructor(
    private readonly engine: Engine<W>,
    private readonly parts: WorkerParts,
  ) {
    this.#shared = { headStarts: new HeadStarts(engine.log), reads: new SharedReads() };
    this.#workers = Object.entries(CONCURRENCY).map(([queue, concurrency]) =>
      new Worker(queue, (job, token) => this.#process(job, token), {
        connection: parts.connection,
        prefix: QUEUE_PREFIX,
        concurrency,
        autorun: false,
        lockDuration: LOCK_MS,
        stalledInterval: STALL_CHECK_MS,
        maxStalledCount: Number.MAX_SAFE_INTEGER,
      })
        .on('error', (error) => engine.log.debug({ err: error }, 'Worker error'))
        .on('failed', (job, error) => engine.log.error({ err: error, run: job?.name }, 'Job failed')),
    );
  }

  /** `isOnlyWorker` says whether no other worker is alive right now. */
  async start(isOnlyWorker: () => Promise<boolean>): Promise<void> {
    const { log } = this.engine;
    await Promise.all(this.#workers.map(({ name }) => this.#requeueAbandoned(name, isOnlyWorker))).catch(
      (error) => log.debug({ err: error }, 'Abandoned jobs are left to the stall check'),
    );
    if (this.#stopping.signal.aborted) return;
    for (const worker of this.#workers) worker.run().catch((error) => worker.emit('error', error));
    void this.#sweepUntilStopped();
  }

  /** Each run is left at a point from which the next worker can take it. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    for (const claim of this.#claims) claim.halt(new Park(0));
    await Promise.all(this.#workers.map((worker) => worker.close()));
    await this.#shared.headStarts.endAll();
  }

  /**
   * With no other worker alive, an active job is a dead one's, and need not wait for its lock to run out.
   * If its worker was only cut off from Redis, the run's next claim disowns it.
   */
  async #requeueAbandoned(name: string, isOnlyWorker: () => Promise<boolean>): Promise<void> {
    const queue = new Queue(name, { connection: this.parts.connection, prefix: QUEUE_PREFIX }).on(
      'error',
      (error) => this.engine.log.debug({ err: error }, 'Queue error'),
    );
    try {
      // Listed first, so that a worker which starts meanwhile keeps the jobs that it takes.
      const active = await queue.getActive();
      if (active.length > 0 && (await isOnlyWorker()))
        await Promise.all(active.map((job) => job.moveToWait()));
    } finally {
      await queue.close();
    }
  }

  async #process(job: Job, token: string | undefined): Promise<void> {
    const { store, queues } = this.parts;
    await ownTurn();
    const claim = await Claim.take(store, job.name);
    const parkMs = claim && (await this.#advance(claim));
    const seen = claim?.run ?? (await store.get(job.name));
    if (seen?.kind === 'change' && !seen.queuedBehind) {
      for (const id of await store.runsWaitingForLocks()) await queues.wake(id);
    }
    if (seen?.kind === 'change' && (hasEnded(seen) || seen.scheduledFor !== undefined))
      await this.engine.leases
        ?.release(this.engine.world, seen)
        .catch((error) => this.engine.log.warn({ err: error, run: seen.id }, 'A lease is left to lapse'));
    if (!seen || hasEnded(seen)) return;

    await job.moveToDelayed(Date.now() + Math.min(parkMs ?? LONGEST_PARK_MS, LONGEST_PARK_MS), token);
    // A click that came while the job was still active could not promote it.
    if (wakeUpReasons(await store.get(job.name)) !== wakeUpReasons(seen)) {
      await queues.wake(job.name);
    }
    throw new DelayedError();
  }

  /** Returns how long to park, or nothing if the run has stopped. */
  async #advance(claim: Claim): Promise<number | undefined> {
    if (this.#stopping.signal.aborted) return 0;
    this.#claims.add(claim);
    void claim.watch(this.parts.changes);
    try {
      await advance(this.engine, this.#shared, claim);
      return undefined;
    } catch (error) {
      if (error instanceof Park) return error.forMs;
      if (error instanceof Disowned) return SECOND;
      throw error;
    } finally {
      claim.halt(new Disowned());
      this.#claims.delete(claim);
    }
  }

  async #cleanUp(): Promise<void> {
    const { store } = this.parts;
    const { stateDir } = this.engine;
    await store.unlistExpired();
    for (const parent of runFolderParents(stateDir))
      for (const id of await store.expiredAmong(await readdir(parent).catch(() => [])))
        await rm(join(parent, id), { recursive: true, force: true });
  }

  /** Gives a job to any run that lost its own. */
  async #sweepUntilStopped(): Promise<void> {
    const { store, queues } = this.parts;
    const { signal } = this.#stopping;
    for (let sweeps = 0; !signal.aborted; sweeps += 1) {
      try {
        for (const run of await store.activeRuns()) await queues.enqueue(run);
        if (this.engine.journal.isBehind) await this.engine.journal.flush();
        if (sweeps % SWEEPS_PER_CLEAN_UP === 0) await this.#cleanUp();
      } catch (error) {
        if (!signal.aborted) this.engine.log.warn({ err: error }, 'Sweep failed');
      }
      await pause(SWEEP_EVERY_MS, signal);
    }
  }
}
