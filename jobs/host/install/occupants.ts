import { bullets } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { listInstances } from '../../../src/kube/kubevirt/vms.ts';
import { ipAddressesOf } from '../../../src/kube/nodes.ts';
import { fullName, type Node } from '../../../src/kube/objects.ts';
import type { Survey } from '../../../src/nix/survey.ts';
import { removalOf } from '../../../src/state/removals.ts';
import { retirementOf } from '../../../src/state/retirements.ts';
import { addressesOf } from '../../steps/disruption/own-machine.ts';
import { nodesIfApiUp } from '../../steps/power/presence.ts';
import type { Cluster, World } from '../../world.ts';

// Whatever still lives on a machine, and so forbids erasing it.

/** A single-node cluster that ends with the machine. */
export interface Retirement {
  cluster: string;
  hasEtcd: boolean;
  /** Absent if its API is down, as it is under an installer. */
  vms?: string[];
}

interface Place {
  host: string;
  survey: Survey;
  addresses: string[];
}

/** The config can be wrong about where a Node is, so the machine's own identity counts as well. */
function isHere({ machines }: Cluster, node: Node, { host, survey, addresses }: Place): boolean {
  return (
    machines.some((machine) => machine.node === node.metadata.name && machine.host === host) ||
    node.status.nodeInfo.bootID === survey.bootId ||
    ipAddressesOf(node).some((address) => addresses.includes(address))
  );
}

async function occupantsFrom(world: World, cluster: Cluster, place: Place): Promise<string[]> {
  const [nodes, view] = await Promise.all([nodesIfApiUp(cluster), cluster.etcd.observe()]);
  const here = (nodes ?? [])
    .filter((node) => isHere(cluster, node, place))
    .map(({ metadata }) => metadata.name);
  const members = view.members.filter(({ host, node }) => host === place.host || here.includes(node));
  const found = [
    ...here.map((name) => `the Node ${name} of ${cluster.name}`),
    ...members.map(({ id, node }) => `the etcd member ${id} (${node}) of ${cluster.name}`),
  ];
  // A retired cluster's silence is no surprise, unless the machine has had k3s or RKE2 put on it again.
  if (!place.survey.hasNodeData && (await retirementOf(world.config, cluster.name).read())) return found;
  for (const { node, role } of cluster.machines.filter(({ host }) => host === place.host)) {
    const isUnknown = !nodes || (role === 'server' && cluster.etcd.isConfigured && !view.quorumProven);
    if (isUnknown && !(await removalOf(world.config, cluster.name, node).read()))
      found.push(`perhaps ${node} of ${cluster.name}, which does not answer`);
  }
  return found;
}

async function observeRetirement(world: World, name: string, place: Place): Promise<Retirement> {
  const cluster = world.cluster(name);
  const [nodes, view] = await Promise.all([nodesIfApiUp(cluster), cluster.etcd.observe()]);
  const elsewhere = new Set([
    ...cluster.machines.filter(({ host }) => host !== place.host).map(({ node }) => node),
    ...(nodes ?? []).filter((node) => !isHere(cluster, node, place)).map(({ metadata }) => metadata.name),
  ]);
  const size = Math.max(nodes?.length ?? cluster.machines.length, view.members.length);
  if (elsewhere.size > 0 || size !== 1) {
    throw new Refusal(
      `Only a single-node cluster on ${place.host} itself can be retired with it, and ${name} is not one.`,
      {
        details: bullets([...elsewhere].map((node) => `${node} is on another machine`)),
      },
    );
  }
  const [only] = nodes ?? [];
  const isGuest = cluster.machines.some((machine) => machine.isGuest);
  if (only && !isGuest && only.status.nodeInfo.bootID !== place.survey.bootId)
    throw new Refusal(
      `${name} is running, and not on the machine that the config calls ${place.host}: its boot ID differs.`,
    );
  const instances = nodes && ((await listInstances(cluster.kube)) ?? []);
  for (const other of Object.keys(world.config.clusters).filter(
    (known) => known !== name && instances?.length,
  )) {
    for (const node of (await nodesIfApiUp(world.cluster(other))) ?? []) {
      const vm = instances?.find(
        ({ metadata, status }) =>
          metadata.name === node.metadata.name ||
          status.interfaces?.some(({ ipAddress = '' }) => ipAddressesOf(node).includes(ipAddress)),
      );
      if (vm)
        throw new Refusal(
          `${name}'s VM ${fullName(vm)} is the Node ${node.metadata.name} of ${other}. Remove that Node first.`,
        );
    }
  }
  return { cluster: name, hasEtcd: view.members.length > 0, vms: instances?.map(fullName) };
}

export async function requireUnused(
  world: World,
  host: string,
  survey: Survey,
  retire: string | undefined,
): Promise<Retirement | undefined> {
  const { address } = world.ssh(host).settings;

  const place = { host, survey, addresses: await addressesOf([address]) };
  const retirement = retire === undefined ? undefined : await observeRetirement(world, retire, place);
  const occupants = survey.runningGuests.map((guest) => `the running guest ${guest}`);
  for (const name of Object.keys(world.config.clusters)) {
    if (name !== retire) occupants.push(...(await occupantsFrom(world, world.cluster(name), place)));
  }
  if (occupants.length === 0) return retirement;
  throw new Refusal(`${host} is still in use, so it was not erased. It carries:`, {
    details: [
      ...bullets(occupants, 6),
      'Use /node remove and /guest stop first. To end a single-node cluster with the machine, name it in the retire option.',
    ],
  });
}
