import type { Program } from './distribution.ts';
import { flagOfVariable, type Settings } from './flags.ts';

// What a new server takes over from a running one, and from its own life as an agent.

/** A server is turned away if one of the first two lines differs. The rest would make it behave unlike its peers. */
const SHARED = [
  /^(cluster-(cidr|dns|domain)|service-cidr|egress-selector-mode|embedded-registry|supervisor-metrics)$/,
  /^(flannel-(backend|ipv6-masq|external-ip)|disable(-cloud-controller|-helm-controller|-network-policy)?|secrets-encryption(-provider)?)$/,
  /^(cni|ingress-controller|disable-kube-proxy|enable-servicelb|servicelb-namespace|service-node-port-range)$/,
  /^(https-listen-port|tls-san-security|default-local-storage-path|system-default-registry|helm-job-image)$/,
  /^(audit-policy-file|pod-security-admission-config-file|control-plane-.+)$/,
  /^(kube-(apiserver|scheduler|(cloud-)?controller(-manager)?)|cloud-controller-manager|helm-controller|etcd)-(arg|image|extra-mount|extra-env)$/,
  /^etcd-(s3.*|snapshot-.+|disable-snapshots|expose-metrics)$/,
];
/** Taken from the running server too, but its own stay if that has none. */
const ADDED = ['tls-san', 'profile'];
const HOW_IT_JOINS = /^((agent-)?token(-file)?|server|cluster-(init|reset|reset-restore-path)|disable-etcd)$/;

export const isShared = (name: string): boolean => SHARED.some((pattern) => pattern.test(name));

/** Whatever the machine had for this must go, since the cluster decides it. */
export const isReplaced = (name: string): boolean => isShared(name) || HOW_IT_JOINS.test(name);

/** AWS's variables stay, since the kubelet may pull images with them. */
export const isStaleVariable = (program: Program, variable: string): boolean =>
  !variable.startsWith('AWS_') && isReplaced(flagOfVariable(program, variable) ?? '');

/** An argument for etcd or the API server that says which machine it runs on. */
function isMachinesOwn(name: string, value: string, addresses: string[]): boolean {
  const [argument = '', ...rest] = value.replace(/^-+/, '').split(/[=,/[\]]/);
  if (name === 'etcd-arg' && /^(name|initial-cluster.*|force-new-cluster)$/.test(argument)) return true;
  return (
    name.endsWith('-arg') &&
    /listen|bind|advertise/.test(argument) &&
    rest.some((part) => addresses.some((address) => part === address || part.startsWith(`${address}:`)))
  );
}

/** Of a server with these addresses. `leftOut` names the arguments that fit it alone. */
export function sharedSettings(
  all: Settings,
  addresses: string[],
): { settings: Settings; leftOut: string[] } {
  const settings: Settings = {};
  const leftOut: string[] = [];
  for (const [name, values] of Object.entries(all).filter(
    ([flag]) => isShared(flag) || ADDED.includes(flag),
  )) {
    const own = values.filter((value) => isMachinesOwn(name, value, addresses));
    leftOut.push(...own.map((value) => `${name} ${value.split('=')[0]}`));
    if (own.length < values.length) settings[name] = values.filter((value) => !own.includes(value));
  }
  return { settings, leftOut };
}

/** The files that a server with these settings reads as it starts, other than those that it makes in `dataDir`. */
export function filesNamedIn(settings: Settings, dataDir: string): string[] {
  const pairs = Object.entries(settings).flatMap(([name, values]) =>
    values.map((value) => (name.endsWith('-arg') ? value.split(/=(.*)/s) : [name, value])),
  );
  const files = pairs.flatMap(([key = '', path = '']) =>
    /(file|config|-ca)$/.test(key) && !/log-?file$/.test(key) && path.startsWith('/') ? path : [],
  );
  const isMade = (path: string): boolean =>
    ['server/tls', 'server/cred', 'agent'].some((folder) => path.startsWith(`${dataDir}/${folder}/`));
  return [...new Set(files)].filter((path) => !isMade(path));
}
