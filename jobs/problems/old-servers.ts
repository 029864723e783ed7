import { SECOND, withDeadline } from '../../src/common/time.ts';
import { readEtcdData } from '../../src/distros/reset.ts';
import { resetOf } from '../../src/state/resets.ts';
import { machinesIn, probeServer } from '../steps/etcd/servers.ts';
import type { World } from '../world.ts';
import * as buttons from './buttons.ts';
import type { Problem } from './problem.ts';

// Servers that were away during a reset, and have come back with the old cluster's data.

const SSH_WITHIN_MS = 5 * SECOND;

export interface OldServer {
  machine: string;
  node: string;
}

export async function findOldServers(world: World, cluster: string): Promise<OldServer[]> {
  const reset = await resetOf(world.config, cluster).readIfIntact();
  if (!reset) return [];
  const servers = await machinesIn(world, cluster, 'server');
  const read = async ({ machine, node }: OldServer): Promise<(OldServer & { member: string })[]> => {
    const reading = readEtcdData(world.ssh(machine), world.cluster(cluster).program);
    const data = await withDeadline(reading, SSH_WITHIN_MS, machine).catch(() => undefined);
    return data ? [{ machine, node, member: data.memberName }] : [];
  };
  const back = (
    await Promise.all(servers.filter(({ node }) => reset.pending.includes(node)).map(read))
  ).flat();
  if (back.length === 0) return [];
  const probes = await Promise.all(
    servers
      .filter(({ node }) => !reset.pending.includes(node))
      .map(({ machine }) => probeServer(world, cluster, machine)),
  );
  // One that has been rejoined by hand has a member of the new cluster on its disk.
  const members = probes.flatMap((probe) => probe.members ?? []).map(({ name }) => name);
  return members.length === 0 ? [] : back.filter(({ member }) => !members.includes(member));
}

export const oldServerKey = (cluster: string, node: string): string => `${cluster}/old-data/${node}`;

export function oldServerProblems({
  cluster,
  oldServers = [],
}: {
  cluster: string;
  oldServers?: OldServer[];
}): Problem[] {
  return oldServers.map(({ machine, node }) => ({
    key: oldServerKey(cluster, node),
    area: 'etcd',
    isBroken: true,
    title: `${machine} is back with its old etcd data`,
    lines: [
      'It was away when etcd was reset, and is no member. Left so, it may run a second cluster beside yours.',
    ],
    subjects: [machine, node],
    over: `${machine} no longer runs on old etcd data`,
    buttons: [buttons.rejoin(cluster, machine), buttons.etcdStatus(cluster)],
  }));
}
