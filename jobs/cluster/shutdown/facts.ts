import { messageOf, Refusal } from '../../../src/common/errors.ts';
import { allMachines, type Machine } from '../../../src/config/inventory.ts';
import { chooseLeader } from '../../../src/etcd/quorum.ts';
import { type EtcdView, type Member, memberOnNode } from '../../../src/etcd/view.ts';
import { ipAddressesOf, requireSameBoot } from '../../../src/kube/nodes.ts';
import { isTrue, type Node } from '../../../src/kube/objects.ts';
import type { MemberRef, PlannedMachine } from '../../../src/runs/api/index.ts';
import { removalOf } from '../../../src/state/removals.ts';
import type { PoweredMachine, ShutdownRecord } from '../../../src/state/shutdowns.ts';
import { shutdownOf } from '../../../src/state/shutdowns.ts';
import { refTo } from '../../steps/etcd/observe.ts';
import { bootIdIfUp, nodesIfApiUp, poweredMachine, vmIfHostUp } from '../../steps/power/presence.ts';
import type { Cluster, World } from '../../world.ts';
import { powerOffOrder } from '../power/order.ts';
import { observeWorkloads, type RunningWorkloads } from '../power/workloads.ts';

export interface Shutdown {
  cluster: string;
  /** The ones that are on, in the order in which they go off. */
  machines: PoweredMachine[];
  /** By name, to tell whether Slipway runs on one. */
  identities: Record<string, PlannedMachine>;
  /** Off already, so they are not recorded, and no start brings them back. */
  off: string[];
  /** No longer of the cluster, so they are left as they are. */
  removed: string[];
  /** The member that goes last, and so must lead. */
  last?: MemberRef;
  witnessLeads: boolean;
  hasEtcd: boolean;
  /** Absent while the API is down. */
  running?: RunningWorkloads;
  warnings: string[];
  earlier?: ShutdownRecord;
}

interface Seen {
  machine: PoweredMachine;
  isOn: boolean;
  identity?: PlannedMachine;
  warning?: string;
}

async function lookAt(world: World, known: Machine, node: Node | undefined, view: EtcdView): Promise<Seen> {
  // Harvester makes servers of workers without a word to the config.
  const machine = poweredMachine(memberOnNode(view, known.node) ? { ...known, role: 'server' } : known);
  const { name, host, isGuest } = machine;
  const vm = isGuest ? await vmIfHostUp(world, machine) : undefined;
  const bootId = isGuest ? node?.status.nodeInfo.bootID : await bootIdIfUp(world, name);
  const isReady = node !== undefined && isTrue(node, 'Ready');
  if (!(isGuest ? vm : bootId)) {
    if (!isReady && !memberOnNode(view, known.node)?.status) return { machine, isOn: false };
    throw new Refusal(
      `${name} seems to be running, but ${host} does not answer on SSH, so Slipway can't stop it.`,
      {
        details: ['If it has just gone off, wait a minute for its Node to turn NotReady.'],
      },
    );
  }
  if (vm?.isStopped) return { machine, isOn: false };
  requireSameBoot(name, bootId, node);
  const identity = { name, bootIds: bootId ? [bootId] : [], addresses: ipAddressesOf(node) };
  const warning =
    vm?.current && vm.booted !== vm.current ? `${name} will come back on another runner.` : undefined;
  return { machine: { ...machine, bootId }, isOn: true, identity, warning };
}

async function removedFrom({ config }: World, cluster: string): Promise<string[]> {
  const own = allMachines(config).filter((machine) => machine.cluster === cluster);
  const removals = await Promise.all(own.map(({ node }) => removalOf(config, cluster, node).read()));
  return own.filter((_, index) => removals[index]).map(({ name }) => name);
}

/** A guest that is no Node stays on, unless it is on a machine that goes off. */
async function machinesToStop(world: World, cluster: string, removed: string[]): Promise<Machine[]> {
  const all = allMachines(world.config).filter(({ name }) => !removed.includes(name));
  const metal = all.filter((known) => known.cluster === cluster && !known.isGuest).map(({ name }) => name);
  for (const guest of all.filter((known) => known.cluster !== cluster && metal.includes(known.host))) {
    if ((await vmIfHostUp(world, poweredMachine(guest)))?.isStopped === false)
      throw new Refusal(
        `${guest.host} carries ${guest.name} of the cluster ${guest.cluster}. Stop that guest first.`,
      );
  }
  return all.filter(
    ({ cluster: own, role, host }) => own === cluster && (role !== 'none' || metal.includes(host)),
  );
}

/** The leader, unless that is a witness, which has no API server for the cluster to come back to. */
function lastToGo(view: EtcdView, machines: PoweredMachine[]): Member | undefined {
  const ours = view.members.filter((member) => machines.some(({ node }) => node === member.node));
  return ours.find(({ leader, witness }) => leader && !witness) ?? chooseLeader(ours, []);
}

/** Rancher's way into the cluster goes down with it, and a start needs the API before that is back. */
async function requireWayAroundRancher({ kube }: Cluster): Promise<void> {
  await kube.aroundRancher?.send('GET', '/version').catch((error) => {
    throw new Refusal(
      "The kubeconfig goes through Rancher, which a shutdown cuts off, and no server's own API answers.",
      {
        details: [
          messageOf(error),
          "Check the servers' logins and apiAddress, or use a server's own kubeconfig.",
        ],
      },
    );
  });
}

export async function observeShutdown(world: World, name: string): Promise<Shutdown> {
  const cluster = world.cluster(name);
  const removed = await removedFrom(world, name);
  const [configured, nodes, view, earlier] = await Promise.all([
    machinesToStop(world, name, removed),
    nodesIfApiUp(cluster),
    cluster.etcd.observe(),
    shutdownOf(world.config, name).read(),
  ]);
  if (configured.length === 0)
    throw new Refusal(`The config lists no machine of ${name}, so Slipway can't power any off.`);
  if (nodes) await requireWayAroundRancher(cluster);
  const nodeOf = ({ node }: Machine): Node | undefined =>
    nodes?.find(({ metadata }) => metadata.name === node);
  const seen = await Promise.all(configured.map((known) => lookAt(world, known, nodeOf(known), view)));
  const on = seen.filter(({ isOn }) => isOn).map(({ machine }) => machine);
  const last = lastToGo(view, on);
  const strangers = (nodes ?? []).filter((node) => !configured.some((known) => nodeOf(known) === node));
  return {
    cluster: name,
    machines: powerOffOrder(on, on.find(({ node }) => node === last?.node)?.name),
    identities: Object.fromEntries(
      seen.flatMap(({ identity }) => (identity ? [[identity.name, identity]] : [])),
    ),
    off: seen.filter(({ isOn }) => !isOn).map(({ machine }) => machine.name),
    removed,
    last: last && refTo(name, last),
    witnessLeads: view.members.some(({ leader, witness }) => leader && witness),
    hasEtcd: view.members.length > 0,
    running: nodes && (await observeWorkloads(cluster)),
    warnings: [
      ...seen.flatMap(({ warning }) => warning ?? []),
      ...strangers.map(({ metadata }) => `${metadata.name} is not in the config. Power it off yourself.`),
    ],
    earlier,
  };
}
