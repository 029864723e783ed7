import { distance } from 'fastest-levenshtein';
import { raise, UsageError } from './errors.ts';
import { truncate } from './format.ts';

/** Phones capitalise the first letter and add a space after a word. */
export function normalise(typed: string): string {
  return typed.trim().toLowerCase();
}

export function nearest(typed: string, names: readonly string[], most = 3): string[] {
  const wanted = normalise(typed).slice(0, 100);
  return names
    .map((name) => ({ name, gap: distance(wanted, normalise(name)) }))
    .sort((a, b) => a.gap - b.gap)
    .slice(0, most)
    .map(({ name }) => name);
}

export function findName(typed: string, names: readonly string[]): string | undefined {
  return names.includes(typed) ? typed : names.find((name) => normalise(name) === normalise(typed));
}

export function unknownName(noun: string, typed: string, names: readonly string[]): UsageError {
  const hint = names.length > 0 ? `Nearest: ${nearest(typed, names).join(', ')}.` : 'There are none.';
  return new UsageError(`Unknown ${noun} "${truncate(typed, 60)}". ${hint}`);
}

export function pickName(noun: string, typed: string, names: readonly string[]): string {
  return findName(typed, names) ?? raise(unknownName(noun, typed, names));
}
