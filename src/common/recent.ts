import { SECOND, withDeadline } from './time.ts';

const FRESH_MS = 5 * SECOND;
const FIRST_ANSWER_MS = SECOND;

/** For autocomplete, which can't wait: gives the last known answer at once, and looks again behind it. */
export class Recent<T> {
  #known?: { items: T[]; at: number };
  #looking?: Promise<T[]>;

  constructor(private readonly look: () => Promise<T[]>) {}

  async get(): Promise<T[]> {
    if (this.#known && Date.now() - this.#known.at < FRESH_MS) return this.#known.items;
    this.#looking ??= this.look()
      .catch(() => this.#known?.items ?? [])
      .then((items) => {
        this.#known = { items, at: Date.now() };
        this.#looking = undefined;
        return items;
      });
    return this.#known?.items ?? (await withDeadline(this.#looking, FIRST_ANSWER_MS, 'It').catch(() => []));
  }
}
