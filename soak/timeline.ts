import { appendFileSync } from 'node:fs';
import type { Happening, SoakEvent } from './events.ts';

/** What was done and seen, in order, in memory and in a file. Times are milliseconds since it began. */
export class Timeline {
  readonly events: SoakEvent[] = [];
  readonly #startedAt = performance.now();

  /** It takes nothing after `signal`, since the lab's own end stops every machine. */
  constructor(
    private readonly file: string,
    private readonly signal: AbortSignal,
  ) {}

  get now(): number {
    return Math.round(performance.now() - this.#startedAt);
  }

  /** Returns the event's id. */
  record(happening: Happening): number {
    const event = { id: this.events.length, at: this.now, ...happening };
    if (!this.signal.aborted) {
      this.events.push(event);
      appendFileSync(this.file, `${JSON.stringify(event)}\n`);
    }
    return event.id;
  }
}
