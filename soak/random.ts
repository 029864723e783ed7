import { createHash } from 'node:crypto';
import { raise } from '../src/common/errors.ts';

/** A stream of choices that depends only on its name. */
export class Random {
  #drawn = 0;

  constructor(private readonly name: string) {}

  /** A stream of its own, so that however much one turn draws, the next gets the same choices. */
  fork(...name: (string | number)[]): Random {
    return new Random([this.name, ...name].join('/'));
  }

  between(least: number, most: number): number {
    this.#drawn += 1;
    const fraction =
      createHash('sha256').update(`${this.name}#${this.#drawn}`).digest().readUInt32BE() / 2 ** 32;
    return least + fraction * (most - least);
  }

  chance(probability: number): boolean {
    return this.between(0, 1) < probability;
  }

  pick<T>(items: readonly T[], weightOf: (item: T) => number = () => 1): T {
    let left = this.between(
      0,
      items.reduce((sum, item) => sum + weightOf(item), 0),
    );
    for (const item of items) {
      left -= weightOf(item);
      if (left < 0) return item;
    }
    return raise(new Error('There is nothing to pick from'));
  }

  keyOf<Key extends string>(weights: Record<Key, number>): Key {
    return this.pick(Object.keys(weights) as Key[], (key) => weights[key]);
  }
}
