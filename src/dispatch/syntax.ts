import { UsageError } from '../common/errors.ts';
import { truncate } from '../common/format.ts';
import { normalise, unknownName } from '../common/names.ts';
import type { Values } from './command.ts';

export interface Syntax {
  name: string;
  options: { name: string; isFlag?: boolean; required?: boolean }[];
}

/** Names from the config. They tell `/freeze upgrade lab` from `/freeze disk swap`. */
export interface KnownNames {
  clusters: string[];
  guests: string[];
}

export interface Parsed<S extends Syntax> {
  command: S;
  values: Values;
}

export function usageOf({ name, options }: Syntax): string {
  return [`/${name}`, ...options.map((option) => (option.required ? option.name : `[${option.name}]`))].join(
    ' ',
  );
}

export function commandNamedBy<S extends Syntax>(words: string[], commands: readonly S[]): S {
  const command = commands.find(
    ({ name }) => name === normalise(words.slice(0, name.split(' ').length).join(' ')),
  );
  if (command) return command;
  const isGroup = commands.some(({ name }) => name.startsWith(`${normalise(words[0] ?? '')} `));
  throw unknownName(
    'command',
    `/${words.slice(0, isGroup ? 2 : 1).join(' ')}`,
    commands.map(({ name }) => `/${name}`),
  );
}

export const neverClosed = (): UsageError => new UsageError('The command has a quote that is never closed.');

export const givenTwice = (name: string): UsageError => new UsageError(`${name} is given twice.`);

export function oneTooMany(word: string, command: Syntax): UsageError {
  return new UsageError(`"${truncate(word, 40)}" is one value too many. Usage: ${usageOf(command)}`);
}

function flagValue(name: string, value: string): boolean {
  if (['true', 'yes'].includes(normalise(value))) return true;
  if (['false', 'no'].includes(normalise(value))) return false;
  throw new UsageError(`${name} is true or false, not "${truncate(value, 40)}".`);
}

export function valuesFrom(texts: Map<string, string>, command: Syntax): Values {
  const values: Values = {};
  for (const { name, isFlag, required } of command.options) {
    const value = texts.get(name);
    if (value !== undefined) values[name] = isFlag ? flagValue(name, value) : value;
    else if (required) throw new UsageError(`${name} is missing. Usage: ${usageOf(command)}`);
  }
  return values;
}
