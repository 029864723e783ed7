import { basename } from 'node:path/posix';
import { stringify } from 'yaml';
import { Refusal } from '../common/errors.ts';
import type { SshClient } from '../ssh/client.ts';
import { type Script, sh } from '../ssh/shell.ts';
import { configDir, dataDir, type Program } from './distribution.ts';
import { customDataDir, isOn, longName, type Settings } from './flags.ts';
import { environmentFilesOf, type LocalConfig } from './local-config.ts';
import { isReplaced, isShared, isStaleVariable } from './server-flags.ts';
import { environmentIn, valuesIn, variablesIn } from './unit-file.ts';

// The config that makes an installer's k3s or RKE2 a server of this cluster.

/** It sorts last, so the machine's own config files stay as they are. */
const DROP_IN = 'zz-slipway-server.yaml';

/** What a machine's own settings mean for its new config. It holds names, and no secret. */
export interface OwnSettings {
  configFile: string;
  /** Keys in its config files, and variables, that the cluster's settings replace. */
  staleKeys: string[];
  staleVariables: string[];
  /** The cluster-wide settings that it has, from any source. */
  shared: string[];
  profile?: string;
}

/** Refuses settings that the drop-in could not overrule. `units` are the ones whose variables the server gets. */
export function judgeOwnSettings(
  machine: SshClient,
  program: Program,
  units: string[],
  { settings, configFile, keys, dropIns, environmentFiles }: LocalConfig,
): OwnSettings {
  const refuse = (problem: string, remedy: string): never => {
    throw new Refusal(`${machine.name} ${problem}. ${remedy}.`);
  };
  if (isOn(settings['cluster-reset']) || settings['datastore-endpoint']?.at(-1)) {
    const key = isOn(settings['cluster-reset']) ? 'cluster-reset' : 'datastore-endpoint';
    refuse(`would found a second cluster: its ${program} config sets ${key}`, 'Take that out');
  }
  const folder = customDataDir(program, settings);
  if (folder && folder !== dataDir(machine, program))
    refuse(
      `keeps its data in ${folder}, and Slipway looks in ${dataDir(machine, program)}`,
      'Make its data-dir and its paths.rancher agree',
    );
  if (!configFile.startsWith('/')) refuse('takes its config from no absolute path', 'Give it a local file');

  const staleAmong = (names: string[]): string[] => names.filter((name) => isReplaced(longName(name)));
  for (const { path, names } of keys) {
    const [key] = staleAmong(names);
    if (key && path !== configFile && basename(path) > DROP_IN)
      refuse(`sets ${key} in ${path}, which would overrule ${DROP_IN}`, 'Take that out, or rename the file');
  }
  const overriding = dropIns.find(({ text }) => valuesIn(text, 'ExecStart').length > 0);
  if (overriding) refuse(`sets its command in ${overriding.path}`, `Move those flags to ${configFile}`);

  const staleIn = (variables: Record<string, string>): string[] =>
    Object.keys(variables).filter((name) => isStaleVariable(program, name));
  const rewritten = units.flatMap((unit) => environmentFilesOf(machine, program, unit));
  const sources = [
    ...dropIns.map(({ path, text }) => ({ path, names: staleIn(environmentIn(text)) })),
    ...environmentFiles.map(({ path, text }) => ({ path, names: staleIn(variablesIn(text)) })),
  ];
  for (const { path, names } of sources.filter((source) => !rewritten.includes(source.path))) {
    // The drop-in always has these, and a flag beats a variable.
    const name = names.find((variable) => !/^[^_]+_(URL|TOKEN(_FILE)?)$/.test(variable));
    if (name) refuse(`sets ${name} in ${path}, which the cluster must decide`, 'Take that out');
  }
  return {
    configFile,
    staleKeys: [...new Set(staleAmong(keys.flatMap(({ names }) => names)))],
    staleVariables: [...new Set(sources.flatMap(({ names }) => names))],
    shared: Object.keys(settings).filter(isShared),
    profile: settings.profile?.at(-1),
  };
}

export interface Tokens {
  server: string;
  /** Absent if agents use the server's. */
  agent?: string;
}

export async function readTokens(server: SshClient, program: Program): Promise<Tokens> {
  const output = await server.output(
    'Reading the join token',
    sh`cd ${dataDir(server, program)}/server && cat token && printf '\0' && { cat agent-token 2> /dev/null || true; }`,
  );
  const [token = '', agent] = output.split('\0').map((text) => text.trim());
  return { server: token, agent: agent && agent !== token ? agent : undefined };
}

export function serverConfigFiles(
  machine: SshClient,
  program: Program,
  own: OwnSettings,
  { url, tokens, settings }: { url: string; tokens: Tokens; settings: Settings },
): Record<string, string> {
  const tokenFile = `${configDir(machine, program)}/server-token`;
  const agentTokenFile = `${configDir(machine, program)}/server-agent-token`;
  const config = {
    // An empty list gives no flag at all, which is the only way to unset a key of an earlier file.
    ...Object.fromEntries(own.staleKeys.map((key) => [key, []])),
    ...Object.fromEntries(
      Object.entries(settings).map(([name, values]) => [
        name === 'tls-san' ? 'tls-san+' : name,
        values.length === 1 ? values[0] : values,
      ]),
    ),
    ...(settings.profile?.at(-1)?.startsWith('cis') && { 'protect-kernel-defaults': true }),
    server: url,
    'token-file': tokenFile,
    ...(tokens.agent && { 'agent-token-file': agentTokenFile }),
  };
  return {
    [tokenFile]: `${tokens.server}\n`,
    // In quotes, since the program's YAML would take a plain `on` or `0644` for something else.
    [`${own.configFile}.d/${DROP_IN}`]: stringify(config, {
      defaultStringType: 'QUOTE_DOUBLE',
      defaultKeyType: 'PLAIN',
      lineWidth: 0,
    }),
    ...(tokens.agent && { [agentTokenFile]: `${tokens.agent}\n` }),
  };
}

/** The packaged components that this server is told to skip. One server without the file would deploy them. */
export async function readSkipFiles(server: SshClient, program: Program): Promise<string[]> {
  const output = await server.output(
    'Looking for skipped manifests',
    sh`cd ${dataDir(server, program)}/server/manifests 2> /dev/null || exit 0; find . -name '*.skip' -print0`,
  );
  return output.split('\0').filter(Boolean).sort();
}

export function writeSkipFiles(machine: SshClient, program: Program, names: string[]): Script {
  const paths = names.map((name) => `${dataDir(machine, program)}/server/manifests/${name}`);
  return sh`for file in ${paths}; do (umask 077; mkdir -p "$(dirname "$file")"; touch "$file"); done`;
}

export async function missingAmong(machine: SshClient, paths: string[]): Promise<string[]> {
  if (paths.length === 0) return [];
  const script = sh`for path in ${paths}; do [ -e "$path" ] || printf '%s\0' "$path"; done`;
  return (await machine.output('Looking for files', script)).split('\0').filter(Boolean);
}
