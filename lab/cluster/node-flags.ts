// The command line and environment of k3s and RKE2, and what a server makes of them.

/** What the program was started with. Its config files have become flags, ahead of those of its unit. */
export interface Invocation {
  flags: [name: string, value: string][];
  env: Record<string, string>;
}

/** What the lab's servers are set up with. */
export const CLUSTER_SETTINGS = { 'cluster-cidr': '10.52.0.0/16', 'disable-network-policy': true };

/** k3s's CriticalControlArgs: a server that differs in one is turned away. */
const CRITICAL = [
  ...['cluster-cidr', 'service-cidr', 'cluster-dns', 'cluster-domain', 'egress-selector-mode'],
  ...['disable-cloud-controller', 'disable-helm-controller', 'disable-network-policy', 'embedded-registry'],
  ...['flannel-backend', 'flannel-ipv6-masq', 'flannel-external-ip', 'supervisor-metrics'],
  ...['secrets-encryption', 'secrets-encryption-provider'],
];
const FROM_ENV: Record<string, RegExp> = {
  server: /^(K3S|RKE2)_URL$/,
  token: /^(K3S|RKE2)_TOKEN$/,
  'agent-token': /^(K3S|RKE2)_AGENT_TOKEN$/,
  'agent-token-file': /^(K3S|RKE2)_AGENT_TOKEN_FILE$/,
  'etcd-s3-access-key': /^AWS_ACCESS_KEY_ID$/,
  'etcd-s3-secret-key': /^AWS_SECRET_ACCESS_KEY$/,
  cni: /^RKE2_CNI$/,
  profile: /^RKE2_CIS_PROFILE$/,
};
const MASKED_FLAGS = ['token', 'agent-token', 'etcd-s3-access-key', 'etcd-s3-secret-key'];
const MASK = '********';

/** A variable counts only where no flag is given. */
export function valuesOf({ flags, env }: Invocation, name: string): string[] {
  const given = flags.flatMap(([flag, value]) => (flag === name ? value : []));
  return given.length > 0
    ? given
    : Object.entries(env).flatMap(([variable, value]) => (FROM_ENV[name]?.test(variable) ? value : []));
}

export const lastValueOf = (invocation: Invocation, name: string): string | undefined =>
  valuesOf(invocation, name).at(-1);

export const criticalMismatches = (ours: Invocation, theirs: Invocation): string[] =>
  CRITICAL.filter((name) => valuesOf(ours, name).join() !== valuesOf(theirs, name).join());

/** As NixOS's module starts it. */
export function declaredInvocation(
  program: string,
  role: string,
  joins: boolean,
  tokenFile: string,
): Invocation {
  const settings = {
    ...(joins ? { server: 'https://lab:6443' } : program === 'k3s' && { 'cluster-init': true }),
    'token-file': tokenFile,
    ...(role === 'server' && CLUSTER_SETTINGS),
  };
  return { flags: Object.entries(settings).map(([name, value]) => [name, String(value)]), env: {} };
}

export function configAnnotations(
  program: string,
  role: string,
  { flags, env }: Invocation,
): Record<string, string> {
  const args = flags.flatMap(([name, value]) => [`--${name}`, MASKED_FLAGS.includes(name) ? MASK : value]);
  const variables = Object.entries(env)
    .filter(([name]) => name.startsWith(`${program.toUpperCase()}_`))
    .map(([name, value]) => [name, name.endsWith('_TOKEN') ? MASK : value]);
  return {
    [`${program}.io/node-args`]: JSON.stringify([role, ...args]),
    [`${program}.io/node-env`]: JSON.stringify(Object.fromEntries(variables)),
  };
}
