import { z } from 'zod';
import { Refusal, raise } from '../common/errors.ts';

// What a new server takes over from a running one, and from its own life as an agent.

/** A server is turned away if one of the first group differs. The rest would make it behave unlike its peers. */
const SHARED = [
  ...['cluster-cidr', 'service-cidr', 'cluster-dns', 'cluster-domain', 'egress-selector-mode'],
  ...['flannel-backend', 'flannel-ipv6-masq', 'flannel-external-ip', 'embedded-registry'],
  ...['disable', 'disable-cloud-controller', 'disable-helm-controller', 'disable-network-policy'],
  ...['secrets-encryption', 'secrets-encryption-provider'],
  ...['cni', 'disable-kube-proxy', 'service-node-port-range', 'tls-san', 'profile', 'ingress-controller'],
];
const LISTS = ['disable', 'tls-san', 'cni', 'ingress-controller'];
const HOW_IT_JOINS = [
  'token',
  't',
  'token-file',
  'server',
  's',
  'cluster-init',
  'cluster-reset',
  'cluster-reset-restore-path',
];

export type Settings = Record<string, string | boolean | string[]>;

interface Flag {
  name: string;
  value?: string;
  words: string[];
}

const unquoted = (word: string): string => word.replace(/^(['"])(.*)\1$/s, '$2');

function flagsIn(words: string[]): Flag[] {
  const flags: Flag[] = [];
  for (const word of words) {
    const [, name, value] = /^--?([^=]+)(?:=(.*))?$/s.exec(unquoted(word)) ?? [];
    const last = flags.at(-1);
    if (name) flags.push({ name, value, words: [word] });
    else if (last) Object.assign(last, { value: last.value ?? unquoted(word), words: [...last.words, word] });
  }
  return flags;
}

/** A Node's `node-args` annotation: its subcommand and flags, with its config files merged in and secrets masked. */
export function parseNodeArgs(annotation: string | undefined): string[] | undefined {
  try {
    return z.array(z.string()).parse(JSON.parse(annotation ?? ''));
  } catch {
    return undefined;
  }
}

export function sharedSettings(nodeArgs: string[]): Settings {
  const settings: Settings = {};
  for (const { name, value } of flagsIn(nodeArgs).filter((flag) => SHARED.includes(flag.name))) {
    const earlier = settings[name];
    settings[name] = LISTS.includes(name)
      ? [...(Array.isArray(earlier) ? earlier : []), value ?? '']
      : (value ?? true);
  }
  return settings;
}

/** The unit that k3s's installer would have written for a server. Flags beat the config file, so some must go. */
export function serverUnitFrom(unit: string): string {
  const command = /^ExecStart=((?:.*\\\n)*.*)$/m;
  const [program, role = '', ...rest] =
    command
      .exec(unit)?.[1]
      ?.replaceAll('\\\n', ' ')
      .match(/(?:'[^']*'|"[^"]*"|\S)+/g) ?? [];
  if (!['agent', 'server'].includes(unquoted(role)))
    raise(
      new Refusal(
        "Its k3s unit is not as k3s's installer writes it, so Slipway can't make a server's from it.",
      ),
    );
  const kept = flagsIn(rest).filter(({ name }) => !HOW_IT_JOINS.includes(name) && !SHARED.includes(name));
  const lines = [`${program} server`, ...kept.map(({ words }) => words.join(' '))];
  return unit
    .replace(command, () => `ExecStart=${lines.join(' \\\n    ')}`)
    .replace(/^Environment=.*K3S_(TOKEN|URL).*\n/gm, '')
    .replaceAll('k3s-agent.service.env', 'k3s.service.env');
}
