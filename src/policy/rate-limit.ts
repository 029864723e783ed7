import { MINUTE } from '../common/time.ts';

/** Counts what each person does in a sliding minute. */
export class RateLimit {
  readonly #recent = new Map<string, number[]>();

  constructor(readonly perMinute: number) {}

  /** Zero if this one is allowed, and then it is counted. Otherwise how long until the next one is. */
  waitFor(person: string, now = Date.now()): number {
    for (const [other, times] of this.#recent) {
      if ((times.at(-1) ?? 0) <= now - MINUTE) this.#recent.delete(other);
    }
    const times = (this.#recent.get(person) ?? []).filter((at) => at > now - MINUTE);
    if (times.length >= this.perMinute) return (times[0] ?? now) + MINUTE - now;
    this.#recent.set(person, [...times, now]);
    return 0;
  }
}
