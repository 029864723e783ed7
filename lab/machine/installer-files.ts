import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { parseEnv } from 'node:util';
import { split } from 'shlex';
import { parse, stringify } from 'yaml';
import { CLUSTER_SETTINGS, type Invocation } from '../cluster/node-flags.ts';
import type { LabMachine } from './machine.ts';

// The files that k3s's and RKE2's installers leave on a machine, and what the programs make of them.

export const textOf = (path: string): string => (existsSync(path) ? readFileSync(path, 'utf8') : '');

function write(path: string, text: string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode: 0o600 });
}

export const unitFile = (machine: LabMachine, unit: string): string =>
  machine.path('etc/systemd/system', `${unit}.service`);

interface Setup {
  program: string;
  unit: string;
  role: string;
  /** The first server has no other to join. */
  joins: boolean;
  token: string;
}

/** As each quick start has it: k3s is told how to join in its unit's environment, and RKE2 in its config file. */
export function writeInstallerFiles(machine: LabMachine, { program, unit, role, joins, token }: Setup): void {
  const server = joins ? 'https://lab:6443' : undefined;
  const config = { ...(role === 'server' && CLUSTER_SETTINGS), ...(program === 'rke2' && { server, token }) };
  if (Object.keys(config).length > 0)
    write(machine.path('etc/rancher', program, 'config.yaml'), stringify(config));
  if (program === 'rke2') return;

  const file = unitFile(machine, unit);
  const flags = [...(joins ? [] : ['--cluster-init']), '--node-ip', machine.address];
  const command = [machine.path('usr/local/bin/k3s'), role, ...flags.map((word) => `'${word}'`)];
  const lines = [
    '[Service]',
    ...[machine.path('etc/default/%N'), `${file}.env`].map((path) => `EnvironmentFile=-${path}`),
    'KillMode=process',
    `ExecStart=${command.join(' \\\n\t')} \\\n\n`,
  ];
  write(file, lines.join('\n'));
  write(`${file}.env`, `K3S_TOKEN='${token}'\n${server ? `K3S_URL='${server}'\n` : ''}`);
}

/** A later file replaces a key, or adds to it with `key+`. A list becomes one flag for each item. */
function flagsInConfig(file: string): Invocation['flags'] {
  const dropIns = (existsSync(`${file}.d`) ? readdirSync(`${file}.d`) : [])
    .filter((name) => /\.ya?ml$/i.test(name))
    .sort();
  const values = new Map<string, unknown[]>();
  for (const path of [file, ...dropIns.map((name) => join(`${file}.d`, name))]) {
    for (const [key, value] of Object.entries(parse(textOf(path), { version: '1.1' }) ?? {})) {
      const name = key.replace(/\+$/, '');
      values.set(name, [...(key === name ? [] : (values.get(name) ?? [])), value].flat());
    }
  }
  return [...values].flatMap(([name, items]) => items.map((item): [string, string] => [name, String(item)]));
}

function flagsInWords(words: string[]): Invocation['flags'] {
  return words.flatMap((word, index): Invocation['flags'] => {
    const [, name, value] = /^--([^=]+)(?:=(.*))?$/.exec(word) ?? [];
    const next = words[index + 1];
    return name ? [[name, value ?? (next === undefined || next.startsWith('--') ? 'true' : next)]] : [];
  });
}

/** The program's config files become flags, ahead of those that it was given. */
export function invocationFrom(
  machine: LabMachine,
  program: string,
  words: string[],
  env: Invocation['env'],
): Invocation {
  const flags = flagsInWords(words);
  const config =
    env[`${program.toUpperCase()}_CONFIG_FILE`] ??
    flags.find(([name]) => name === 'config')?.[1] ??
    machine.path('etc/rancher', program, 'config.yaml');
  return { env, flags: [...flagsInConfig(config), ...flags] };
}

/** As `systemctl cat` prints it. */
export function withDropIns(machine: LabMachine, unit: string, text: string): string {
  const dropIns = ['etc', 'run']
    .map((root) => machine.path(root, `systemd/system/${unit}.service.d`))
    .flatMap((folder) => (existsSync(folder) ? readdirSync(folder) : []).map((name) => join(folder, name)))
    .filter((file) => file.endsWith('.conf'))
    .sort((a, b) => basename(a).localeCompare(basename(b)));
  return [text, ...dropIns.map((file) => `# ${file}\n${textOf(file)}`)].join('\n');
}

/** What starting a unit with this text runs. */
export function invocationOf(
  machine: LabMachine,
  program: string,
  unit: string,
  unitText: string,
): Invocation & { role?: string } {
  const text = unitText.replaceAll('\\\n', ' ');
  const [, role, ...words] = split([...text.matchAll(/^ExecStart=(.*)$/gm)].at(-1)?.[1] ?? '');
  const env = Object.assign(
    {},
    ...[...text.matchAll(/^EnvironmentFile=-?(.*)$/gm)].map(([, path = '']) =>
      parseEnv(textOf(path.replace('%N', unit))),
    ),
  );
  return { role, ...invocationFrom(machine, program, words, env) };
}
