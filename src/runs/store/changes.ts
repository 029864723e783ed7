import { EventEmitter } from 'node:events';
import type { Redis } from 'ioredis';
import { SECOND } from '../../common/time.ts';
import { PREFIX } from './redis.ts';

/** Announcements are lost while Redis is away, so listeners also look for themselves this often. */
const LOOK_ANYWAY_MS = SECOND;

/** Any write, one that stops a run, and one that Discord must be told of. */
const TOPICS = ['changed', 'stopped', 'undrawn'] as const;
type Topic = (typeof TOPICS)[number];

/** Tells this process when any process has written to a run. */
export class Changes {
  readonly #emitter = new EventEmitter().setMaxListeners(0);

  static async listen(subscriber: Redis): Promise<Changes> {
    const changes = new Changes();
    subscriber.on('message', (channel: string, id: string) => changes.#emitter.emit(channel, id));
    await subscriber.subscribe(...TOPICS.map((topic) => PREFIX + topic));
    return changes;
  }

  /** Yields at once, then whenever the run (or, with no id, any run) may have changed in this way. */
  async *of(id: string | undefined, signal?: AbortSignal, topic: Topic = 'changed'): AsyncGenerator<void> {
    let wake = (): void => undefined;
    const wakeUp = (): void => wake();
    const listener = (changedId: string): void => {
      if (id === undefined || changedId === id) wake();
    };
    const timer = setTimeout(wakeUp, LOOK_ANYWAY_MS);
    this.#emitter.on(PREFIX + topic, listener);
    signal?.addEventListener('abort', wakeUp);
    try {
      while (!signal?.aborted) {
        const woken = new Promise<void>((resolve) => {
          wake = resolve;
        });
        timer.refresh();
        yield;
        await woken;
      }
    } finally {
      clearTimeout(timer);
      this.#emitter.off(PREFIX + topic, listener);
      signal?.removeEventListener('abort', wakeUp);
    }
  }
}
