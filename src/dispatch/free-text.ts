import { distance } from 'fastest-levenshtein';
import { raise } from '../common/errors.ts';
import { findName, nearest, normalise, unknownName } from '../common/names.ts';
import {
  commandNamedBy,
  givenTwice,
  type KnownNames,
  neverClosed,
  oneTooMany,
  type Parsed,
  type Syntax,
  valuesFrom,
} from './syntax.ts';

// A command as people write it. Options go by their names, since Discord's registration has no kind for these.

/** They take every word up to the next option. */
const PHRASES = ['reason', 'command', 'at'];
/** They go on after a comma. */
const LISTS = ['guests', 'nodes', 'phases'];

/** A quote counts only around a whole value, so an apostrophe is a letter. Phones mix straight and curly ones. */
const VALUE = /^(?:["“”„«](.*?)["“”»](?=\s|$)|['‘’‚](.*?)['‘’](?=\s|$)|\S*)/s;
const OPENING_QUOTE = /^["“„«'‘‚]/;
const KEY = /^([a-z][\w-]*):/i;

interface Word {
  /** The option that it was written with. */
  key?: string;
  text: string;
  isQuoted: boolean;
  start: number;
  end: number;
}

function wordAt(text: string, start: number): Word {
  const [whole = '', double, single] = VALUE.exec(text.slice(start)) ?? [];
  const inner = double ?? single;
  return { text: inner ?? whole, isQuoted: inner !== undefined, start, end: start + whole.length };
}

const afterSpaces = (text: string, from: number): number => text.length - text.slice(from).trimStart().length;

function wordsIn(text: string, names: string[], known: KnownNames): Word[] {
  const words: Word[] = [];
  for (let at = afterSpaces(text, 0); at < text.length; at = afterSpaces(text, words.at(-1)?.end ?? 0)) {
    const key = findName(KEY.exec(text.slice(at))?.[1] ?? '', names);
    const colonEnd = at + (key ? key.length + 1 : 0);
    // Discord copies an option as `name: value`.
    const spaced = wordAt(text, afterSpaces(text, colonEnd));
    const value = findName(KEY.exec(spaced.text)?.[1] ?? '', names) ? wordAt(text, colonEnd) : spaced;
    const isSentence =
      key === 'cluster' &&
      value.start > colonEnd &&
      names.some((name) => PHRASES.includes(name)) &&
      !findName(value.text, known.clusters);
    words.push(key && !isSentence ? { ...value, key } : wordAt(text, at));
  }
  return words;
}

function isMeantAsGuest({ text }: Word, { clusters, guests }: KnownNames): boolean {
  const [name = ''] = nearest(text.split(/[\s,]/)[0] ?? '', [...clusters, ...guests], 1);
  return guests.includes(name) && !clusters.includes(name);
}

function continues(name: string, before: Word[], word: Word, known: KnownNames): boolean {
  if (PHRASES.includes(name)) return true;
  if (!LISTS.includes(name)) return false;
  const isGuest = name === 'guests' && findName(word.text.replace(/,.*/, ''), known.guests) !== undefined;
  return isGuest || word.text.startsWith(',') || (before.at(-1)?.text.endsWith(',') ?? false);
}

/** A phrase may have a colon in it, but `dry-run:true` or a mistyped option must not vanish into one. */
function requireNoOption(word: Word, names: string[], isInPhrase: boolean): void {
  const [, key, value] = (!word.isQuoted && /^([a-z][\w-]*):(.*)/i.exec(word.text)) || [];
  if (key === undefined) return;
  const isLikeOption = [...names, 'dry-run'].some((name) => distance(normalise(key), name) <= 2);
  if (!isInPhrase || (isLikeOption && (value || normalise(key) === 'dry-run')))
    throw unknownName('option', key, names);
}

function wordsByOption(words: Word[], command: Syntax, known: KnownNames): Map<string, Word[]> {
  const names = command.options.map(({ name }) => name);
  const keyed = words.map((word) => {
    const flag = command.options.find(({ name, isFlag }) => isFlag && name === normalise(word.text));
    return flag && !word.key ? { ...word, key: flag.name, text: 'true' } : word;
  });
  const unfilled = names.filter((name) => !keyed.some(({ key }) => key === name));
  const nextUnfilled = (word: Word): string => {
    const skipsCluster = unfilled[0] === 'cluster' && unfilled[1] === 'guests' && isMeantAsGuest(word, known);
    return unfilled.splice(skipsCluster ? 1 : 0, 1)[0] ?? raise(oneTooMany(word.text, command));
  };
  const groups = new Map<string, Word[]>();
  let open = '';
  for (const word of keyed) {
    const before = groups.get(open) ?? [];
    const goesOn = !word.key && continues(open, before, word, known);
    if (!word.key) requireNoOption(word, names, PHRASES.includes(goesOn ? open : (unfilled[0] ?? '')));
    if (!goesOn) open = word.key ?? nextUnfilled(word);
    if (!goesOn && groups.has(open)) throw givenTwice(open);
    groups.set(open, goesOn ? [...before, word] : [word]);
  }
  // One word, or one in quotes, and then a cluster: `/freeze “disk swap” lab`.
  const [, last, ...more] = groups.get('reason') ?? [];
  if (last && more.length === 0 && !groups.has('cluster') && findName(last.text, known.clusters))
    groups.set('cluster', groups.get('reason')?.splice(1) ?? []);
  return groups;
}

function textOf(name: string, words: Word[], source: string): string {
  const [first, last] = [words[0] as Word, words.at(-1) as Word];
  if (PHRASES.includes(name)) return first === last ? first.text : source.slice(first.start, last.end);
  if (words.some(({ isQuoted, text }) => !isQuoted && OPENING_QUOTE.test(text))) throw neverClosed();
  if (first === last) return first.text;
  return words.flatMap(({ text }) => text.split(',').filter(Boolean)).join(',');
}

export function readFreeText<S extends Syntax>(
  text: string,
  commands: readonly S[],
  known: KnownNames,
): Parsed<S> {
  const command = commandNamedBy(text.split(/\s+/), commands);
  const source = command.name.split(' ').reduce((rest) => rest.replace(/^\s*\S+/, ''), text);
  const names = command.options.map(({ name }) => name);
  const groups = wordsByOption(wordsIn(source, names, known), command, known);
  const texts = new Map([...groups].map(([name, words]) => [name, textOf(name, words, source)]));
  return { command, values: valuesFrom(texts, command) };
}
