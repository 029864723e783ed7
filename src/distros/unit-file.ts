import { Refusal } from '../common/errors.ts';
import { flagsIn, unquoted } from './flags.ts';
import { isReplaced, isStaleVariable } from './server-flags.ts';

// The text of the systemd unit that runs k3s or RKE2.

/** A server's command line may not have it. */
const AGENTS_ONLY = 'disable-apiserver-lb';

/** A line that ends in a backslash goes on. */
const directive = (name: string): RegExp => new RegExp(`^${name}=((?:.*\\\\\\n)*.*)\\n?`, 'gm');

/** Still in their quotes. */
const wordsIn = (text: string): string[] =>
  text.replaceAll('\\\n', ' ').match(/(?:'[^']*'|"[^"]*"|\S)+/g) ?? [];

export const valuesIn = (unit: string, name: string): string[] =>
  [...unit.matchAll(directive(name))].map(([, value = '']) => value);

export const commandIn = (unit: string): string[] => wordsIn(valuesIn(unit, 'ExecStart').at(-1) ?? '');

function assignment(word: string): [name: string, value: string] {
  const [name = '', value = ''] = unquoted(word).split(/=(.*)/s);
  return [name, unquoted(value)];
}

export const environmentIn = (unit: string): Record<string, string> =>
  Object.fromEntries(valuesIn(unit, 'Environment').flatMap(wordsIn).map(assignment));

/** Of an EnvironmentFile. Unlike in a shell, a `#` starts a comment only at the start of a line. */
export const variablesIn = (file: string): Record<string, string> =>
  Object.fromEntries([...file.matchAll(/^\s*(\w+=.*?)\s*$/gm)].map(([, line = '']) => assignment(line)));

/** The unit that k3s's installer would have written for a server. Flags beat the config file, so some must go. */
export function serverUnitFrom(unit: string): string {
  const [program, role = '', ...rest] = commandIn(unit);
  if (!['agent', 'server'].includes(unquoted(role)))
    throw new Refusal(
      "Its k3s unit is not as k3s's installer writes it, so Slipway can't make a server's from it.",
    );
  const kept = flagsIn(rest).filter(({ name }) => !isReplaced(name) && name !== AGENTS_ONLY);
  const lines = [`${program} server`, ...kept.map(({ words }) => words.join(' '))];
  return unit
    .replace(directive('ExecStart'), () => `ExecStart=${lines.join(' \\\n    ')}\n`)
    .replace(directive('Environment'), (_, list: string) => {
      const words = wordsIn(list).filter((word) => !isStaleVariable('k3s', assignment(word)[0]));
      return words.length > 0 ? `Environment=${words.join(' ')}\n` : '';
    })
    .replaceAll('k3s-agent.service.env', 'k3s.service.env');
}
