import { Queue } from 'bullmq';
import type { Redis } from 'ioredis';
import type { Log } from '../../common/log.ts';
import type { Run, RunKind } from '../api/record.ts';
import { PREFIX } from './redis.ts';

export const QUEUE_PREFIX = `${PREFIX}queue`;

/** One job for each unfinished run, named after it. Reads have their own queue, and never wait for a change. */
export class RunQueues {
  readonly #queues: Record<RunKind, Queue>;

  constructor(
    connection: Redis,
    private readonly log: Log,
  ) {
    const open = (kind: RunKind): Queue =>
      new Queue(kind, { connection, prefix: QUEUE_PREFIX }).on('error', (error) =>
        log.debug({ err: error }, 'Queue error'),
      );
    this.#queues = { read: open('read'), change: open('change') };
  }

  /** Does nothing if the run has a job already. */
  async enqueue({ id, kind }: Pick<Run, 'id' | 'kind'>): Promise<void> {
    await this.#queues[kind].add(id, {}, { jobId: `run-${id}`, removeOnComplete: true, removeOnFail: true });
  }

  /** Call it after storing what the run should wake up to. Never fails: every park ends by itself. */
  async wake(id: string): Promise<void> {
    try {
      await (await this.#queues.change.getJob(`run-${id}`))?.promote();
    } catch (error) {
      // Usually the job is active, and its worker reads the run again after parking.
      this.log.debug({ err: error, run: id }, 'Job not promoted');
    }
  }

  async hasWorkNow(): Promise<boolean> {
    return (await this.#queues.change.getJobCountByTypes('waiting', 'active')) > 0;
  }

  async close(): Promise<void> {
    await Promise.all(Object.values(this.#queues).map((queue) => queue.close()));
  }
}
