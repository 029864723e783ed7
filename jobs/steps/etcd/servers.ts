import { parseAddress } from '../../../src/common/dial.ts';
import { messageOf, Refusal, raise, Unreachable } from '../../../src/common/errors.ts';
import { unknownName } from '../../../src/common/names.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import type { NodeMachine } from '../../../src/config/inventory.ts';
import { readEtcdCertificates } from '../../../src/distros/distribution.ts';
import { type Install, readInstall } from '../../../src/distros/node-install.ts';
import { type EtcdData, readEtcdData } from '../../../src/distros/reset.ts';
import { serverUnitOf } from '../../../src/distros/server-setup.ts';
import { EtcdCluster } from '../../../src/etcd/cluster.ts';
import type { MemberClient } from '../../../src/etcd/member-client.ts';
import { nodeNameOf, type Probe } from '../../../src/etcd/view.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { withoutRemoved } from '../../../src/state/removals.ts';
import { removeMember } from '../../problems/buttons.ts';
import type { World } from '../../world.ts';

// Each server asked by itself. Around a reset they may belong to different clusters, which no single view can hold.

const SSH_WITHIN_MS = 10 * SECOND;

export interface Server extends Pick<NodeMachine, 'machine' | 'node' | 'host' | 'isGuest'> {
  /** Absent if Slipway can't log in to it. */
  inside?: { install: Install; isRunning: boolean; data?: EtcdData; probe: Probe };
  /** Why not. Only a guest that its host has stopped is known to be off. */
  away?: 'stopped' | 'host-silent' | 'silent';
}
export type ReachableServer = Server & Required<Pick<Server, 'inside'>>;

export const isReachable = (server: Server): server is ReachableServer => server.inside !== undefined;

/** Without those that were removed. */
export async function machinesIn(
  world: World,
  cluster: string,
  role: NodeMachine['role'],
): Promise<NodeMachine[]> {
  const all = world.cluster(cluster).machines.filter((machine) => machine.role === role);
  return await withoutRemoved(world.config, cluster, all);
}

/** With that server's own certificates, as they are now. */
function etcdOn(world: World, clusterName: string, machine: string): EtcdCluster {
  const { machines, program, config } = world.cluster(clusterName);
  const { node, etcdAddress } =
    machines.find((one) => one.machine === machine) ?? raise(unknownName('server', machine, []));
  const ssh = world.ssh(machine);
  return new EtcdCluster({
    cluster: clusterName,
    seeds: [{ via: machine, node, address: parseAddress(etcdAddress), dial: ssh.dial }],
    credentials: () => readEtcdCertificates(ssh, program),
    serverName: config.etcd.serverName,
    placement: async () => ({ hostOf: () => undefined }),
  });
}

export async function probeServer(world: World, cluster: string, machine: string): Promise<Probe> {
  const etcd = etcdOn(world, cluster, machine);
  return await etcd.probeSeed().finally(() => etcd.close());
}

export async function usingServer<T>(
  world: World,
  cluster: string,
  machine: string,
  work: (client: MemberClient) => Promise<T>,
): Promise<T> {
  const etcd = etcdOn(world, cluster, machine);
  try {
    return await etcd.using({ id: '', node: machine, route: (await etcd.probeSeed()).route }, work);
  } finally {
    etcd.close();
  }
}

/** Nothing if it doesn't answer. A machine that turns Slipway away is not down, and throws. */
export function installIfReachable(
  world: World,
  cluster: string,
  machine: string,
): Promise<Install | undefined> {
  return withDeadline(
    readInstall(world.ssh(machine), world.cluster(cluster).program),
    SSH_WITHIN_MS,
    machine,
  ).catch((error) =>
    error instanceof Unreachable
      ? undefined
      : raise(new Refusal(`Can't look at ${machine}: ${messageOf(error)}`)),
  );
}

async function whyAway(world: World, { machine, host, isGuest }: NodeMachine): Promise<Server['away']> {
  if (!isGuest) return 'host-silent';
  const vm = await withDeadline(readMicrovm(world.ssh(host), machine), SSH_WITHIN_MS, host).catch(
    () => undefined,
  );
  return !vm ? 'host-silent' : vm.isStopped ? 'stopped' : 'silent';
}

async function observeServer(world: World, cluster: string, server: NodeMachine): Promise<Server> {
  const { machine, node, host, isGuest } = server;
  const { program } = world.cluster(cluster);
  const install = await installIfReachable(world, cluster, machine);
  if (!install) return { machine, node, host, isGuest, away: await whyAway(world, server) };
  const [data, probe] = await Promise.all([
    readEtcdData(world.ssh(machine), program),
    probeServer(world, cluster, machine),
  ]);
  const isRunning = install.units.some(({ name, isActive }) => name === serverUnitOf(program) && isActive);
  return { machine, node, host, isGuest, inside: { install, isRunning, data, probe } };
}

export async function observeServers(world: World, cluster: string): Promise<Server[]> {
  const servers = await machinesIn(world, cluster, 'server');
  if (servers.length === 0)
    throw new Refusal(`The config lists no server of ${cluster}, and this needs SSH to each.`, {
      details: ['List them as guests or nodes with "role: server".'],
    });
  return await Promise.all(servers.map((server) => observeServer(world, cluster, server)));
}

/** Only a server that the cluster doesn't list can be stopped at no cost, and only a cluster with quorum takes one in. */
export function whyNotRejoin(
  { cluster, node }: { cluster: string; node: string },
  through: string,
  { readSucceeded, members }: Probe,
): Refusal | undefined {
  if (!readSucceeded || !members)
    return new Refusal(`etcd on ${through} has no proven quorum, so nothing can join it.`);
  const listed = members.find(({ name }) => nodeNameOf(name) === node);
  return (
    listed &&
    new Refusal(`etcd still lists a member for ${node}, and takes no second one.`, {
      details: ['If that member is dead, remove it first.', removeMember(cluster, node, listed.id)],
    })
  );
}
