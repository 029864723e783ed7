import { quote, split } from 'shlex';
import { UsageError } from '../common/errors.ts';
import { truncate } from '../common/format.ts';
import { findName, normalise, unknownName } from '../common/names.ts';
import type { Values } from './command.ts';

export interface Syntax {
  name: string;
  options: { name: string; isFlag?: boolean; required?: boolean }[];
}

function words(text: string): string[] {
  try {
    // Discord copies an option as `name: value`.
    return split(
      text
        .trim()
        .replace(/^\//, '')
        .replace(/(^|\s)([\w-]+:) +(?![\w-]+:(\s|$))/g, '$1$2'),
    );
  } catch {
    throw new UsageError('The command has a quote that is never closed.');
  }
}

function flagValue(name: string, value: string): boolean {
  if (['true', 'yes'].includes(normalise(value))) return true;
  if (['false', 'no'].includes(normalise(value))) return false;
  throw new UsageError(`${name} is true or false, not "${truncate(value, 40)}".`);
}

export function usageOf({ name, options }: Syntax): string {
  return [`/${name}`, ...options.map((option) => (option.required ? option.name : `[${option.name}]`))].join(
    ' ',
  );
}

/** Reads `/etcd status cluster:lab`. Bare values fill the remaining options in their declared order. */
export function parseCommand<S extends Syntax>(
  text: string,
  commands: readonly S[],
): { command: S; values: Values } {
  const all = words(text);
  const command = commands.find(
    ({ name }) => name === normalise(all.slice(0, name.split(' ').length).join(' ')),
  );
  if (!command) {
    const isGroup = commands.some(({ name }) => name.startsWith(`${normalise(all[0] ?? '')} `));
    throw unknownName(
      'command',
      `/${all.slice(0, isGroup ? 2 : 1).join(' ')}`,
      commands.map(({ name }) => `/${name}`),
    );
  }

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
    const name = findName(key, names);
    if (!name) throw unknownName('option', key, names);
    if (texts.has(name)) throw new UsageError(`${name} is given twice.`);
    texts.set(name, value);
  }
  for (const word of bare) {
    const name = names.find((candidate) => !texts.has(candidate));
    if (!name)
      throw new UsageError(`"${truncate(word, 40)}" is one value too many. Usage: ${usageOf(command)}`);
    texts.set(name, word);
  }

  const values: Values = {};
  for (const { name, isFlag, required } of command.options) {
    const value = texts.get(name);
    if (value !== undefined) values[name] = isFlag ? flagValue(name, value) : value;
    else if (required) throw new UsageError(`${name} is missing. Usage: ${usageOf(command)}`);
  }
  return { command, values };
}

/** The text that `parseCommand` reads back as the same values. */
export function formatCommand({ name, options }: Syntax, values: Values): string {
  const given = options.flatMap((option) => {
    const value = values[option.name];
    return value === undefined ? [] : [`${option.name}:${quote(String(value))}`];
  });
  return [`/${name}`, ...given].join(' ');
}
