import { homedir } from 'node:os';
import { join } from 'node:path';
import { raise, UsageError } from '../common/errors.ts';
import { pickName } from '../common/names.ts';
import type { ClusterConfig, Config, GuestConfig, HostConfig } from './schema.ts';

/** How to log in to a machine, or to a jump host on the way to one. */
export interface SshLogin {
  name: string;
  address: string;
  port: number;
  user: string;
  /** The key in Slipway's own config. No other is offered. */
  identityFile?: string;
  /** Otherwise, those in the SSH config. */
  identityFiles?: string[];
  identitiesOnly?: boolean;
  passphrase?: string;
  /** A socket, or `none`. By default, the one in the environment. */
  agent?: string;
  knownHosts: string;
  moreKnownHosts?: string[];
  hostKeyAlias?: string;
  revokedHostKeys?: string;
  /** The only host key to accept, in base64. */
  pinnedKey?: string;
  jump?: SshLogin;
  proxyCommand?: string;
  /** Holds approved host keys, and the files that OpenSSH is given. */
  stateDir?: string;
  /** Why the SSH config gives no way to the machine. */
  problem?: string;
}

/** One machine's login and layout, with every default filled in. */
export interface MachineSettings extends SshLogin {
  sudo: string[];
  paths: HostConfig['paths'];
  /** Set when the user is the SSH config's, and so may be a person's account that can't do the work. */
  orRoot?: { sudo: string[]; getsClosures: boolean };
}

/** A NixOS system's attribute in the flake. A guest for which the config names none has two places where it may be. */
export type SystemRef = string | { guest: string; hostAttribute: string };

export interface Machine extends Omit<GuestConfig, 'attribute'> {
  name: string;
  cluster: string;
  node: string;
  attribute: SystemRef;
  /** False for a Node on bare metal, which is its own host. */
  isGuest: boolean;
}

/** A machine that the config says is a Node. */
export interface NodeMachine {
  machine: string;
  node: string;
  role: 'server' | 'agent';
  /** The physical host: the machine itself, unless it is a guest. */
  host: string;
  isGuest: boolean;
  etcdAddress: string;
  apiAddress: string;
}

type Login = Omit<HostConfig, 'microvmOwner' | 'powerOn' | 'install'>;

function entry<T>(noun: string, typed: string, table: Record<string, T>): [string, T] {
  const name = pickName(noun, typed, Object.keys(table));
  return [name, table[name] as T];
}

/** The named cluster, or the only one. */
export function findCluster(config: Config, typed?: string): [string, ClusterConfig] {
  const names = Object.keys(config.clusters);
  const name = typed ?? (names.length === 1 ? names[0] : undefined);
  return entry(
    'cluster',
    name ?? raise(new UsageError(`Name a cluster: ${names.join(', ')}.`)),
    config.clusters,
  );
}

export function findHost(config: Config, typed: string): [string, HostConfig] {
  return entry('host', typed, config.hosts);
}

const attributeOf = (name: string, { attribute }: Pick<HostConfig, 'attribute'>): string =>
  attribute ?? `nixosConfigurations."${name}"`;

export function allGuests(config: Config): Machine[] {
  return Object.entries(config.clusters).flatMap(([cluster, { guests }]) =>
    Object.entries(guests).map(([name, guest]) => ({
      ...guest,
      name,
      cluster,
      isGuest: true,
      node: guest.node ?? name,
      attribute: guest.attribute ?? {
        guest: name,
        hostAttribute: attributeOf(guest.host, config.hosts[guest.host] ?? {}),
      },
    })),
  );
}

export function findGuest(config: Config, typed: string): Machine {
  return entry('guest', typed, Object.fromEntries(allGuests(config).map((guest) => [guest.name, guest])))[1];
}

/** The guests, and in the same shape the Nodes on bare metal: both are drained, restarted and gated alike. */
export function allMachines(config: Config): Machine[] {
  const onMetal = Object.entries(config.clusters).flatMap(([cluster, { nodes }]) =>
    Object.entries(nodes).map(([name, node]) => ({
      ...node,
      name,
      cluster,
      node: name,
      host: name,
      isGuest: false,
      attribute: attributeOf(name, node),
    })),
  );
  return [...allGuests(config), ...onMetal];
}

export function findMachine(config: Config, typed: string): Machine {
  return entry(
    'machine',
    typed,
    Object.fromEntries(allMachines(config).map((machine) => [machine.name, machine])),
  )[1];
}

/** A physical host or a Node on bare metal, with everything that runs on it. */
export function findPhysical(
  config: Config,
  typed: string,
): { name: string; attribute: string; machines: Machine[] } {
  const [name, settings] = entry<Pick<HostConfig, 'attribute'>>('host', typed, {
    ...Object.fromEntries(Object.values(config.clusters).flatMap(({ nodes }) => Object.entries(nodes))),
    ...config.hosts,
  });
  return {
    name,
    attribute: attributeOf(name, settings),
    machines: allMachines(config).filter(({ host }) => host === name),
  };
}

export function nodeMachines(cluster: ClusterConfig): NodeMachine[] {
  const guests = Object.entries(cluster.guests).flatMap(
    ([machine, { role, host, node, etcdAddress, apiAddress }]) =>
      role === 'none'
        ? []
        : [{ machine, node: node ?? machine, role, host, isGuest: true, etcdAddress, apiAddress }],
  );
  const others = Object.entries(cluster.nodes).map(([machine, { role, etcdAddress, apiAddress }]) => {
    return { machine, node: machine, role, host: machine, isGuest: false, etcdAddress, apiAddress };
  });
  return [...guests, ...others];
}

export function defaultSudo(user: string): string[] {
  return user === 'root' ? [] : ['sudo', '-n'];
}

function machinesIn(config: Config): Record<string, Login> {
  const inClusters = Object.values(config.clusters).flatMap(({ guests, nodes }): [string, Login][] => [
    ...Object.entries(guests),
    ...Object.entries(nodes),
  ]);
  return { ...Object.fromEntries(inClusters), ...config.hosts };
}

export function machineNames(config: Config): string[] {
  return Object.keys(machinesIn(config));
}

/** What Slipway's own config says about a login, with no defaults. */
export type LoginKeys = Pick<
  Login,
  'address' | 'user' | 'port' | 'identityFile' | 'knownHosts' | 'sudo' | 'proxyJump'
>;

export function loginKeysOf(config: Config, typed: string): LoginKeys {
  const [, machine] = entry('machine', typed, machinesIn(config));
  return {
    address: machine.address,
    proxyJump: machine.proxyJump,
    user: machine.user ?? config.ssh.user,
    port: machine.port ?? config.ssh.port,
    identityFile: machine.identityFile ?? config.ssh.identityFile,
    knownHosts: machine.knownHosts ?? config.ssh.knownHosts,
    sudo: machine.sudo ?? config.ssh.sudo,
  };
}

/** From Slipway's own config alone. `resolveMachine` adds the SSH config. */
export function machineSettings(config: Config, typed: string): MachineSettings {
  const [name, { paths }] = entry('machine', typed, machinesIn(config));
  const {
    address = name,
    user = 'root',
    port = 22,
    identityFile,
    knownHosts,
    sudo,
  } = loginKeysOf(config, name);
  return {
    name,
    user,
    address,
    port,
    identityFile,
    passphrase: config.ssh.passphrase,
    knownHosts: knownHosts ?? join(homedir(), '.ssh/known_hosts'),
    sudo: sudo ?? defaultSudo(user),
    paths,
    stateDir: config.stateDir,
  };
}
