import { Queue, Worker } from 'bullmq';
import type { Redis } from 'ioredis';
import type { Log } from '../../common/log.ts';
import { QUEUE_PREFIX } from '../store/queues.ts';

export interface ScheduledJob {
  id: string;
  /** A cron pattern, or an interval in milliseconds. */
  when: { pattern: string } | { every: number };
  /** `occasion` is the same if this very turn is run again after a crash. */
  run(occasion: string, stopping: AbortSignal): Promise<void>;
}

/** Repeating jobs. However many workers there are, each turn goes to one of them. */
export class ScheduledJobs {
  readonly #queue: Queue;
  readonly #worker: Worker;
  readonly #stopping = new AbortController();

  constructor(
    connection: Redis,
    private readonly jobs: ScheduledJob[],
    log: Log,
  ) {
    const options = { connection, prefix: QUEUE_PREFIX };
    const onError = (error: Error): void => log.debug({ err: error }, 'Schedule queue error');
    this.#queue = new Queue('chores', options).on('error', onError);
    this.#worker = new Worker(
      'chores',
      async (job) => jobs.find(({ id }) => id === job.name)?.run(job.id ?? '', this.#stopping.signal),
      { ...options, concurrency: 4 },
    )
      .on('error', onError)
      .on('failed', (job, error) => log.error({ err: error, job: job?.name }, 'Scheduled job failed'));
  }

  /** Makes the schedules in Redis match the config. */
  async schedule(): Promise<void> {
    const existing = await this.#queue.getJobSchedulers();
    for (const { key } of existing) {
      if (!this.jobs.some(({ id }) => id === key)) await this.#queue.removeJobScheduler(key);
    }
    for (const { id, when } of this.jobs) {
      // Left alone, a turn that fell due while the bot was down still happens.
      const isUnchanged =
        'pattern' in when && existing.some(({ key, pattern }) => key === id && pattern === when.pattern);
      if (isUnchanged) continue;
      await this.#queue.upsertJobScheduler(id, when, {
        name: id,
        opts: { removeOnComplete: true, removeOnFail: true },
      });
    }
  }

  async scheduleIfMissing(): Promise<void> {
    if ((await this.#queue.getJobSchedulersCount()) < this.jobs.length) await this.schedule();
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.all([this.#worker.close(), this.#queue.close()]);
  }
}
