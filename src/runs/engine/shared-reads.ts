import { pause, SECOND } from '../../common/time.ts';
import type { Conclusion } from '../api/phase.ts';
import type { Run } from '../api/record.ts';

const BETWEEN_SHARED_LOOKS_MS = SECOND;

interface Look {
  beginsAt: number;
  hasBegun: boolean;
  answer: Promise<Conclusion>;
}

/**
 * A read that finds an identical one under way waits for the next look, and shares that with all who come meanwhile.
 * So a crowd costs one look a second, and no answer is older than its question.
 */
export class SharedReads {
  readonly #latest = new Map<string, Look>();

  answer({ runbook, input }: Run, read: () => Promise<Conclusion>): Promise<Conclusion> {
    const key = JSON.stringify([runbook, input]);
    const earlier = this.#latest.get(key);
    if (earlier && !earlier.hasBegun) return earlier.answer;
    const waitMs = earlier ? Math.max(0, earlier.beginsAt + BETWEEN_SHARED_LOOKS_MS - Date.now()) : 0;
    const look: Look = {
      beginsAt: Date.now() + waitMs,
      hasBegun: false,
      answer: (waitMs > 0 ? pause(waitMs) : Promise.resolve())
        .then(() => {
          look.hasBegun = true;
          return read();
        })
        .finally(() => {
          if (this.#latest.get(key) === look) this.#latest.delete(key);
        }),
    };
    this.#latest.set(key, look);
    return look.answer;
  }
}
