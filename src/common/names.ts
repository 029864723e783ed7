import { distance } from 'fastest-levenshtein';
import { type Button, button } from './blocks.ts';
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

class UnknownName extends UsageError {
  constructor(
    noun: string,
    readonly typed: string,
    readonly nearest: string[],
  ) {
    const hint = nearest.length > 0 ? `Nearest: ${nearest.join(', ')}.` : 'There are none.';
    super(`Unknown ${noun} "${truncate(typed, 60)}". ${hint}`);
  }
}

export function unknownName(noun: string, typed: string, names: readonly string[]): UsageError {
  return new UnknownName(noun, typed, nearest(typed, names));
}

/** The command again, with each real name that the unknown one may be a slip for. */
export function correctionsOf(command: string, error: unknown): Button[] {
  if (!(error instanceof UnknownName)) return [];
  const typed = normalise(error.typed);
  const parts = command.split(/(?<=[:,/])|(?=[ ,/])/);
  const at = parts.findLastIndex((part) => normalise(part) === typed);
  if (at < 2) return [];
  return error.nearest
    .filter((name) => /^[\w./-]+$/.test(name) && distance(typed, normalise(name)) <= name.length / 2)
    .map((name) => button(`Use ${name}`, parts.with(at, name).join('')));
}

export function pickName(noun: string, typed: string, names: readonly string[]): string {
  return findName(typed, names) ?? raise(unknownName(noun, typed, names));
}
