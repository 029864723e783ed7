import { SECOND, withDeadline } from './time.ts';

const FRESH_MS = 5 * SECOND;
/** How long a look is waited for, from its start: with an older answer in hand, and with none. */
const PATIENCE_MS = { later: 50, first: SECOND };

/** For autocomplete, which can't wait: if a fresh answer is slow to come, it gives the last known one. */
export class Recent<T> {
  #known?: { items: T[]; at: number };
  /** Settles once the look under way is over, or has been waited for long enough. */
  #firstRead?: Promise<unknown>;

  constructor(private readonly look: () => Promise<T[]>) {}

  async get(): Promise<T[]> {
    if (!this.#known || Date.now() - this.#known.at >= FRESH_MS) {
      const timeoutMs = this.#known ? PATIENCE_MS.later : PATIENCE_MS.first;
      this.#firstRead ??= withDeadline(this.#refresh(), timeoutMs, 'It').catch(() => undefined);
      await this.#firstRead;
    }
    return this.#known?.items ?? [];
  }

  async #refresh(): Promise<void> {
    const items = await this.look().catch(() => this.#known?.items ?? []);
    this.#known = { items, at: Date.now() };
    this.#firstRead = undefined;
  }
}
