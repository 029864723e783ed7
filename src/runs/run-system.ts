import { once } from 'node:events';
import type { Redis } from 'ioredis';
import { Unreachable } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import type { Redact } from '../common/redact.ts';
import { SECOND, withDeadline } from '../common/time.ts';
import type { Journal } from '../state/journal.ts';
import { RunIndex } from '../state/run-index.ts';
import { whyRecordsUnwritable } from '../state/writable.ts';
import { RunClient } from './client.ts';
import type { Engine } from './engine/advance.ts';
import { type ScheduledJob, ScheduledJobs } from './engine/scheduled-jobs.ts';
import { type WorkerParts, Workers } from './engine/workers.ts';
import { LostRuns } from './lost-runs.ts';
import { ButtonPayloads } from './store/button-payloads.ts';
import { Changes } from './store/changes.ts';
import { EmbeddedRedis } from './store/embedded-redis.ts';
import { Notices } from './store/notices.ts';
import { RunQueues } from './store/queues.ts';
import { connectRedis, PREFIX, type RetryMode } from './store/redis.ts';
import { RunStore } from './store/store.ts';
import { ViewStore } from './store/views.ts';

interface Settings {
  redisUrl?: string;
  stateDir: string;
  keepMs: number;
  mostOpenRuns: number;
  journal: Journal;
  redact: Redact;
  log: Log;
}

const CONNECT_TIMEOUT_MS = 10 * SECOND;
const CLOSE_TIMEOUT_MS = 20 * SECOND;

/** Nothing is published on these: a subscription shows that its holder is alive, and ends when it dies. */
const PRESENCE = { process: `${PREFIX}present:process`, worker: `${PREFIX}present:worker` };

/** Everything that one process holds open in Redis. */
export class RunSystem {
  readonly client: RunClient;
  readonly views: ViewStore;
  readonly notices: Notices;
  readonly buttons: ButtonPayloads;
  #jobs?: ScheduledJobs;
  readonly #parts: WorkerParts;
  readonly #index: RunIndex;
  #stopWorkers?: () => Promise<void>;

  private constructor(
    private readonly clients: Record<RetryMode | 'subscriber', Redis>,
    changes: Changes,
    private readonly settings: Settings,
    private readonly embedded?: EmbeddedRedis,
  ) {
    const whyUnrecordable = async (): Promise<string | undefined> =>
      (await settings.journal.flush()) ?? whyRecordsUnwritable(settings.stateDir) ?? embedded?.problem;
    this.#index = new RunIndex(settings, settings.journal);
    const journalledRevision = (id: string): number | undefined => this.#index.get(id)?.revision;
    // So that it is current by the time that Redis is back, with whatever data.
    clients.wait.on('reconnecting', () => this.isWorking && void this.#index.catchUp());
    const storeFor = (retryMode: RetryMode): RunStore =>
      new RunStore(clients[retryMode], { ...settings, retryMode, whyUnrecordable, journalledRevision });
    const queues = new RunQueues(clients.wait, settings.log);
    this.#parts = { connection: clients.wait, store: storeFor('wait'), queues, changes };
    const store = storeFor('failFast');
    const lost = new LostRuns(this.#index, store, settings.journal, settings.keepMs);
    this.client = new RunClient(store, queues, changes, settings.journal, lost);
    this.notices = new Notices(clients.wait, settings.redact);
    this.buttons = new ButtonPayloads(clients.failFast);
    this.views = new ViewStore(clients.wait);
  }

  static async open(settings: Settings): Promise<RunSystem> {
    const embedded = settings.redisUrl ? undefined : new EmbeddedRedis(settings.stateDir, settings.log);
    await embedded?.start();
    const connect = (retryMode: RetryMode): Redis =>
      connectRedis(embedded ? () => embedded.socket : (settings.redisUrl ?? ''), retryMode, settings.log);
    const clients = { wait: connect('wait'), failFast: connect('failFast'), subscriber: connect('wait') };
    try {
      const ready = Promise.all(Object.values(clients).map((client) => once(client, 'ready')));
      await withDeadline(ready, CONNECT_TIMEOUT_MS, 'it');
    } catch (error) {
      for (const client of Object.values(clients)) client.disconnect();
      await embedded?.release(false);
      throw new Unreachable(`Can't connect to Redis, so nothing was started: ${(error as Error).message}`);
    }
    await clients.subscriber.subscribe(PRESENCE.process);
    return new RunSystem(clients, await Changes.listen(clients.subscriber), settings, embedded);
  }

  /** The store as workers and the projector use it: it waits for Redis. */
  get store(): RunStore {
    return this.#parts.store;
  }

  get isWorking(): boolean {
    return this.#stopWorkers !== undefined;
  }

  async startWorking<W>(engine: Engine<W>): Promise<void> {
    const workers = new Workers(engine, this.#parts);
    this.#stopWorkers = () => workers.stop();
    await this.clients.subscriber.subscribe(PRESENCE.worker);
    await this.#index.catchUp();
    await workers.start(async () => (await this.#present(PRESENCE.worker)) === 1);
  }

  async startScheduledJobs(jobs: ScheduledJob[]): Promise<void> {
    this.#jobs = new ScheduledJobs(this.clients.wait, jobs, this.settings.log);
    await this.#jobs.schedule();
  }

  /** The schedules are kept in Redis, and go with its data. */
  async restoreSchedules(): Promise<void> {
    await this.#jobs?.scheduleIfMissing();
  }

  /** What has happened to the embedded Redis's data since the last call. */
  takeRedisNews(): string[] {
    return this.embedded?.news.splice(0) ?? [];
  }

  async hasWorker(): Promise<boolean> {
    return (await this.#present(PRESENCE.worker)) > 0;
  }

  hasWorkNow(): Promise<boolean> {
    return this.#parts.queues.hasWorkNow();
  }

  /** The last process to leave stops the embedded Redis. */
  async close(): Promise<void> {
    const drained = Promise.all([this.#stopWorkers?.(), this.#jobs?.stop()]).then(() =>
      this.#parts.queues.close(),
    );
    await withDeadline(drained, CLOSE_TIMEOUT_MS, 'A step').catch((error) =>
      this.settings.log.warn({ err: error }, 'Stopping anyway; the next worker resumes the run'),
    );
    const others = (await this.#present(PRESENCE.process).catch(() => 1)) - 1;
    for (const client of Object.values(this.clients)) client.disconnect();
    if (this.settings.journal.isBehind) await this.settings.journal.flush();
    await this.embedded?.release(others <= 0);
  }

  async #present(channel: string): Promise<number> {
    return Number((await this.clients.failFast.pubsub('NUMSUB', channel))[1]);
  }
}
