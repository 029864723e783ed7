import { quote, split } from 'shlex';
import { raise, UsageError } from '../common/errors.ts';
import { findName, normalise, unknownName } from '../common/names.ts';
import type { Values } from './command.ts';
import { readFreeText } from './free-text.ts';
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

export { type KnownNames, type Syntax, usageOf } from './syntax.ts';

const LONGEST_COMMAND = 4000;
const NAME_A_CLUSTER = ['cluster', 'retire'];
const REST_OF_A_TIME =
  /^(\d{1,2}(:\d\d)*([ap]m|h|m)?|[ap]m|at|noon|midnight|today|tomorrow|(mon|tue|wed|thu|fri|sat|sun)(\w*day)?)$/i;
/** Discord copies an option as `name: value`. What is quoted or escaped is matched only to pass over it. */
const SPACED_OPTION = /\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<=^|\s)([\w-]+:) +(?![\w-]+:(?:\s|$))/gs;

function shellWords(text: string): string[] {
  try {
    return split(text.replace(SPACED_OPTION, (whole, key?: string) => key ?? whole));
  } catch {
    throw neverClosed();
  }
}

/** `unnamed` has the options that bare values filled. */
function readAsShell<S extends Syntax>(
  text: string,
  commands: readonly S[],
): Parsed<S> & { unnamed: string[] } {
  const all = shellWords(text);
  const command = commandNamedBy(all, commands);
  const names = command.options.map(({ name }) => name);
  const texts = new Map<string, string>();
  const bare: string[] = [];
  for (const word of all.slice(command.name.split(' ').length)) {
    const flag = command.options.find(({ name, isFlag }) => isFlag && name === normalise(word));
    const [, key, value = ''] = /^([a-z][\w-]*):(.*)$/is.exec(flag ? `${word}:true` : word) ?? [];
    if (key === undefined) {
      bare.push(word);
      continue;
    }
    const name = findName(key, names) ?? raise(unknownName('option', key, names));
    if (texts.has(name)) throw givenTwice(name);
    texts.set(name, value);
  }
  const unnamed = bare.map((word) => {
    const name = names.find((candidate) => !texts.has(candidate)) ?? raise(oneTooMany(word, command));
    texts.set(name, word);
    return name;
  });
  return { command, values: valuesFrom(texts, command), unnamed };
}

/** Whether the rest of a phrase or a list has run over into the next option. */
function hasSpilled({ values, unnamed }: { values: Values; unnamed: string[] }, known: KnownNames): boolean {
  return unnamed.some((name) => {
    const value = String(values[name]).trim();
    if (values.at !== undefined && name !== 'at' && REST_OF_A_TIME.test(value)) return true;
    if (NAME_A_CLUSTER.includes(name)) return value !== '' && !findName(value, known.clusters);
    const followsComma = String(values.guests).endsWith(',') && findName(value, known.guests);
    return name === 'ref' && (/^,|,$/.test(value) || followsComma);
  });
}

/** Its only quotes are curly ones, and apostrophes inside words. A shell would keep the first and drop the second. */
const hasOnlyProseQuotes = (text: string): boolean => !/["\\]|(?<![\p{L}\d])'|'(?!\p{L})/u.test(text);

function differOnlyInQuotes(a: Values, b: Values): boolean {
  const unquoted = (values: Values): string => JSON.stringify(values).replace(/['‘’‚“”„«»]/g, '');
  return unquoted(a) === unquoted(b);
}

function attempt<T>(read: () => T): T | UsageError {
  try {
    return read();
  } catch (error) {
    if (error instanceof UsageError) return error;
    throw error;
  }
}

/**
 * Reads `/etcd status cluster:lab`. Bare values fill the remaining options in their declared order. Text is split as
 * a shell would split it, and where that makes no sense of it, read as people write.
 */
export function parseCommand<S extends Syntax>(
  typed: string,
  commands: readonly S[],
  known: KnownNames,
): Parsed<S> {
  if (typed.length > LONGEST_COMMAND)
    throw new UsageError(`The command is longer than ${LONGEST_COMMAND} characters.`);
  const text = typed.trim().replace(/^\//, '');
  const shell = attempt(() => readAsShell(text, commands));
  const free = attempt(() => readFreeText(text.trim(), commands, known));
  if (shell instanceof UsageError) return free instanceof UsageError ? raise(free) : free;
  if (free instanceof UsageError) return shell;
  const isProse = hasOnlyProseQuotes(text) && differOnlyInQuotes(shell.values, free.values);
  return isProse || hasSpilled(shell, known) ? free : shell;
}

/** shlex writes an apostrophe as `"'"`, and after that would read the word's earlier backslashes as escapes. */
function quoted(text: string): string {
  return text.includes('\\') ? `'${text.replaceAll("'", "'\\''")}'` : quote(text);
}

/** The text that `parseCommand` reads back as the same values. */
export function formatCommand({ name, options }: Syntax, values: Values): string {
  const given = options.flatMap((option) => {
    const value = values[option.name];
    return value === undefined ? [] : [`${option.name}:${quoted(String(value))}`];
  });
  return [`/${name}`, ...given].join(' ');
}
