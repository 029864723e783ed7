import { EventEmitter } from 'node:events';
import type { Redis } from 'ioredis';
import { pause, SECOND } from '../common/time.ts';
import { PREFIX } from './redis.ts';

/** Announcements are lost while Redis is away, so listeners also look for themselves this often. */
const LOOK_ANYWAY_MS = SECOND;

/** Tells this process when any process has written to a run. */
export class Changes {
  readonly #emitter = new EventEmitter().setMaxListeners(0);

  static async listen(subscriber: Redis): Promise<Changes> {
    const changes = new Changes();
    subscriber.on('message', (_, id: string) => changes.#emitter.emit('change', id));
    await subscriber.subscribe(`${PREFIX}changed`);
    return changes;
  }

  /** Yields at once, then whenever the run (or, with no id, any run) may have changed. */
  async *of(id: string | undefined, signal?: AbortSignal): AsyncGenerator<void> {
    let changed = new AbortController();
    const listener = (changedId: string): void => {
      if (id === undefined || changedId === id) changed.abort();
    };
    const stop = (): void => changed.abort();
    this.#emitter.on('change', listener);
    signal?.addEventListener('abort', stop);
    try {
      while (!signal?.aborted) {
        changed = new AbortController();
        yield;
        await pause(LOOK_ANYWAY_MS, changed.signal);
      }
    } finally {
      this.#emitter.off('change', listener);
      signal?.removeEventListener('abort', stop);
    }
  }
}
