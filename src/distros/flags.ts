import { z } from 'zod';
import type { Node } from '../kube/objects.ts';
import type { Program } from './distribution.ts';

// The flags of k3s and RKE2. Every other way to give a setting comes down to one.

/** Each flag's values, in order. A flag that is no list takes the last. They may hold secrets. */
export type Settings = Record<string, string[]>;

export interface Flag {
  name: string;
  value: string;
  /** As they were written. */
  words: string[];
}

/** What a Node's annotations show in place of a secret. */
export const MASKED = '********';

const LONG_NAMES = new Map([
  ['c', 'config'],
  ['d', 'data-dir'],
  ['s', 'server'],
  ['t', 'token'],
]);
export const longName = (name: string): string => LONG_NAMES.get(name) ?? name;

export const unquoted = (word: string): string => word.replace(/^(['"])(.*)\1$/s, '$2');

export function flagsIn(words: string[]): Flag[] {
  const flags: (Omit<Flag, 'value'> & { value?: string })[] = [];
  for (const word of words) {
    const [, name, value] = /^--?([^=]+)(?:=(.*))?$/s.exec(unquoted(word)) ?? [];
    const last = flags.at(-1);
    // The value of `--etcd-arg` and its kind may look like a flag itself.
    if (name && !(last?.name.endsWith('-arg') && last.value === undefined))
      flags.push({ name: longName(name), value, words: [word] });
    else if (last) {
      // The annotation splits such a value at its "=".
      last.value = last.value === undefined ? unquoted(word) : `${last.value}=${unquoted(word)}`;
      last.words.push(word);
    }
  }
  return flags.map((flag) => ({ ...flag, value: flag.value ?? 'true' }));
}

export function settingsOf(flags: Pick<Flag, 'name' | 'value'>[]): Settings {
  const settings = new Map<string, string[]>();
  for (const { name, value } of flags) settings.set(name, [...(settings.get(name) ?? []), value]);
  return Object.fromEntries(settings);
}

const RENAMED_VARIABLES = new Map([
  ['URL', 'server'],
  ['CONFIG_FILE', 'config'],
  ['CIS_PROFILE', 'profile'],
  ['AWS_ACCESS_KEY_ID', 'etcd-s3-access-key'],
  ['AWS_SECRET_ACCESS_KEY', 'etcd-s3-secret-key'],
  ['AWS_SESSION_TOKEN', 'etcd-s3-session-token'],
]);
/** Only some flags have a variable. One such as K3S_CLUSTER_CIDR is ignored. */
const VARIABLES =
  /^(URL|CONFIG_FILE|DATA_DIR|(AGENT_)?TOKEN(_FILE)?|CLUSTER_(INIT|RESET)|DATASTORE_\w+|SYSTEM_DEFAULT_REGISTRY)$/;
const RKE2_VARIABLES =
  /^(CNI|INGRESS_CONTROLLER|ENABLE_SERVICELB|CIS_PROFILE|CONTROL_PLANE_\w+|\w+_(FILE|IMAGE|EXTRA_MOUNT|EXTRA_ENV))$/;

/** The flag that this variable stands for, if any. */
export function flagOfVariable(program: Program, variable: string): string | undefined {
  if (variable.startsWith('AWS_')) return RENAMED_VARIABLES.get(variable);
  const [prefix, name = ''] = variable.split(/_(.*)/);
  const counts = VARIABLES.test(name) || (program === 'rke2' && RKE2_VARIABLES.test(name));
  if (prefix !== program.toUpperCase() || !counts) return undefined;
  return RENAMED_VARIABLES.get(name) ?? name.toLowerCase().replaceAll('_', '-');
}

/** A variable counts only where no flag is given. */
export function withEnvironment(program: Program, settings: Settings, env: Record<string, string>): Settings {
  const fromEnv = Object.entries(env).flatMap(([variable, value]): [string, string[]][] => {
    const name = flagOfVariable(program, variable);
    return name && value ? [[name, [value]]] : [];
  });
  return { ...Object.fromEntries(fromEnv), ...settings };
}

function parseJson<T>(schema: z.ZodType<T>, text = ''): T | undefined {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

/** What a Node's program was started with, config files included. Nothing if its annotations don't say. */
export function startOf(
  { metadata }: Node,
  program: Program,
): { role: string; settings: Settings } | undefined {
  const [role, ...words] =
    parseJson(z.array(z.string()), metadata.annotations[`${program}.io/node-args`]) ?? [];
  const env =
    parseJson(z.record(z.string(), z.string()), metadata.annotations[`${program}.io/node-env`]) ?? {};
  if (!role) return undefined;
  // k3s's launcher may set this to the folder that it unpacked its programs into.
  if (env.K3S_DATA_DIR) env.K3S_DATA_DIR = env.K3S_DATA_DIR.replace(/\/data\/[0-9a-f]{64}$/, '');
  return { role, settings: withEnvironment(program, settingsOf(flagsIn(words)), env) };
}

export const isOn = (values: string[] | undefined): boolean =>
  /^(true|t|yes|y|on|1)$/i.test(values?.at(-1) ?? '');

/** Nothing if it is the usual one. */
export function customDataDir(program: Program, settings: Settings = {}): string | undefined {
  const folder = settings['data-dir']?.at(-1)?.replace(/\/+$/, '');
  return folder && folder !== `/var/lib/rancher/${program}` ? folder : undefined;
}
