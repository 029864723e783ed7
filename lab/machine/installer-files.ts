import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { split } from 'shlex';
import { parse } from 'yaml';
import { CRITICAL_SETTINGS, type ServiceSettings } from '../cluster/node-service.ts';
import type { LabMachine } from './machine.ts';

// The files that k3s's and RKE2's installers leave on a machine, and what the programs make of them.

const textOf = (path: string): string => (existsSync(path) ? readFileSync(path, 'utf8') : '');

export const unitFile = (machine: LabMachine, unit: string): string =>
  machine.path('etc/systemd/system', `${unit}.service`);

/** An agent gets a token that is good for agents only. */
export function writeK3sUnit(machine: LabMachine, unit: string, joinToken: string): void {
  const file = unitFile(machine, unit);
  const isServer = unit === 'k3s';
  const command = [
    '/usr/local/bin/k3s',
    isServer ? 'server' : 'agent',
    "'--node-ip'",
    `'${machine.address}'`,
  ];
  mkdirSync(machine.path('etc/systemd/system'), { recursive: true });
  writeFileSync(
    file,
    `[Service]\nEnvironmentFile=-${file}.env\nKillMode=process\nExecStart=${command.join(' \\\n\t')} \\\n\n`,
  );
  writeFileSync(
    `${file}.env`,
    `K3S_TOKEN='${isServer ? joinToken : 'agents-only'}'\nK3S_URL='https://lab:6443'\n`,
    { mode: 0o600 },
  );
}

function configOf(machine: LabMachine, program: string): Record<string, unknown> {
  const folder = machine.path('etc/rancher', program);
  const dropIns = existsSync(`${folder}/config.yaml.d`) ? readdirSync(`${folder}/config.yaml.d`).sort() : [];
  const files = [
    'config.yaml',
    ...dropIns.filter((name) => name.endsWith('.yaml')).map((name) => `config.yaml.d/${name}`),
  ];
  return Object.assign({}, ...files.map((name) => parse(textOf(join(folder, name)))));
}

export function roleInUnit(machine: LabMachine, unit: string): string | undefined {
  return split(
    /^ExecStart=(.*)$/m.exec(textOf(unitFile(machine, unit)).replaceAll('\\\n', ' '))?.[1] ?? '',
  )[1];
}

/** How a machine that was not installed as a server starts as one. Throws what the program would log and exit with. */
export function serverSettingsOn(machine: LabMachine, program: string, joinToken: string): ServiceSettings {
  const config = configOf(machine, program);
  const env = textOf(`${unitFile(machine, 'k3s')}.env`);
  const joins = 'server' in config || env.includes('K3S_URL=');
  const token = config['token-file']
    ? textOf(String(config['token-file'])).trim()
    : (config.token ?? /K3S_TOKEN='(.*)'/.exec(env)?.[1]);
  if (joins && token !== joinToken) throw new Error('starting kubernetes: preparing server: not authorized');
  if (joins && Object.entries(CRITICAL_SETTINGS).some(([key, value]) => config[key] !== value))
    throw new Error(
      'failed to validate server configuration: critical configuration value mismatch between servers',
    );
  return { role: 'server', joins };
}
