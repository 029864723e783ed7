import { etcdDefrag } from '../jobs/etcd/defrag/index.ts';
import { etcdMoveLeader } from '../jobs/etcd/move-leader.ts';
import { etcdPromote } from '../jobs/etcd/promote.ts';
import { etcdRecover } from '../jobs/etcd/recover.ts';
import { etcdRejoin } from '../jobs/etcd/rejoin.ts';
import { etcdRemoveMember } from '../jobs/etcd/remove-member.ts';
import { ageOf } from '../jobs/etcd/reset/snapshot-checks.ts';
import { etcdRestore } from '../jobs/etcd/restore.ts';
import { etcdSnapshot, etcdSnapshots } from '../jobs/etcd/snapshot.ts';
import { etcdStatus } from '../jobs/etcd/status.ts';
import type { Cluster } from '../jobs/world.ts';
import { pickName } from '../src/common/names.ts';
import { isHealthy } from '../src/etcd/quorum.ts';
import { labelOf, type Member } from '../src/etcd/view.ts';
import { describePlace } from '../src/snapshots/catalogue.ts';
import {
  type Command,
  clusterIn,
  clusterOption,
  dryRunOption,
  type Option,
  onCluster,
  suggesting,
} from './options.ts';

function memberOption(name: string, description: string, fits: (member: Member) => boolean): Option {
  return {
    name,
    description,
    required: name === 'member',
    async suggest(world, given) {
      const { name: cluster, recent } = clusterIn(world, given);
      const members = await recent.members.get();
      const isAmbiguous = ({ node }: Member): boolean =>
        members.filter((other) => other.node === node).length > 1;
      return members
        .filter(fits)
        .sort((a, b) => Number(isHealthy(a)) - Number(isHealthy(b)))
        .map((member) => ({
          cluster,
          value: isAmbiguous(member) ? member.id : labelOf(member),
          label: `${member.node} · ${member.id} · ${member.condition}`,
        }));
    },
  };
}

const serversOf = ({ machines }: Cluster): Cluster['machines'] =>
  machines.filter(({ role }) => role === 'server');

function serverOption(name: string, description: string): Option {
  return {
    name,
    description,
    required: name === 'server',
    suggest(world, given) {
      const cluster = clusterIn(world, given);
      return suggesting(
        cluster.name,
        serversOf(cluster).map(({ machine }) => machine),
      );
    },
  };
}

/** By the machine's name or its Node's. */
function serverNamed(typed: string | undefined, cluster: Cluster): string | undefined {
  const names = serversOf(cluster).flatMap(({ machine, node }) => [machine, node]);
  return typed === undefined ? undefined : pickName('server', typed, [...new Set(names)]);
}

const snapshotOption: Option = {
  name: 'snapshot',
  description: 'Its name. The newest if left out',
  async suggest(world, given) {
    const { name: cluster, recent } = clusterIn(world, given);
    return (await recent.snapshots.get()).map((snapshot) => ({
      cluster,
      value: snapshot.name,
      label: `${ageOf(snapshot)} ago · ${describePlace(snapshot)} · ${snapshot.name}`,
    }));
  },
};

export const commands: Command[] = [
  {
    name: 'etcd status',
    description: "Show etcd's members, and how many more failures the cluster survives",
    role: 'viewer',
    docs: 'etcd.md',
    options: [clusterOption],
    action: onCluster(etcdStatus, () => ({})),
  },
  {
    name: 'etcd move-leader',
    description: "Hand etcd's leadership to another healthy voter",
    role: 'operator',
    docs: 'etcd.md',
    options: [
      memberOption(
        'to',
        'The new leader, by node name or hex ID. Chosen for you if left out',
        (member) => isHealthy(member) && !member.learner && !member.leader,
      ),
      clusterOption,
      dryRunOption,
    ],
    action: onCluster(etcdMoveLeader, (given) => ({ to: given.optional('to') })),
  },
  {
    name: 'etcd snapshot',
    description: 'Save and verify a snapshot of etcd',
    role: 'operator',
    docs: 'snapshots.md',
    options: [clusterOption],
    action: onCluster(etcdSnapshot, () => ({})),
  },
  {
    name: 'etcd snapshots',
    description: 'List the snapshots that could be restored',
    role: 'viewer',
    docs: 'snapshots.md',
    options: [clusterOption],
    action: onCluster(etcdSnapshots, () => ({})),
  },
  {
    name: 'etcd remove-member',
    description: 'Remove a dead or orphaned etcd member',
    role: 'admin',
    docs: 'etcd.md',
    options: [
      memberOption(
        'member',
        'Its node name or hex ID',
        ({ status, hasNode }) => !status || hasNode === false,
      ),
      clusterOption,
      dryRunOption,
    ],
    action: onCluster(etcdRemoveMember, (given) => ({ member: given.text('member') })),
  },
  {
    name: 'etcd promote',
    description: 'Make a learner a voter, once it has caught up',
    role: 'admin',
    docs: 'etcd.md',
    options: [
      memberOption('member', 'Its node name or hex ID', ({ learner }) => learner),
      clusterOption,
      dryRunOption,
    ],
    action: onCluster(etcdPromote, (given) => ({ member: given.text('member') })),
  },
  {
    name: 'etcd defrag',
    description: "Give etcd's free space back, and clear a NOSPACE alarm",
    role: 'operator',
    docs: 'etcd.md',
    options: [clusterOption, dryRunOption],
    action: onCluster(etcdDefrag, () => ({})),
  },
  {
    name: 'etcd recover',
    description: "Bring back a cluster that has lost quorum, from a server that has etcd's data",
    role: 'admin',
    docs: 'recovery.md',
    options: [
      serverOption('survivor', 'The server to reset. Naming one skips the search for a harmless way out'),
      clusterOption,
      dryRunOption,
    ],
    action: onCluster(etcdRecover, (given, cluster) => ({
      survivor: serverNamed(given.optional('survivor'), cluster),
    })),
  },
  {
    name: 'etcd restore',
    description: "Replace etcd's data with a snapshot",
    role: 'admin',
    docs: 'restore.md',
    options: [
      snapshotOption,
      serverOption('on', 'The server to restore on. Chosen for you if left out'),
      clusterOption,
      dryRunOption,
    ],
    action: onCluster(etcdRestore, (given, cluster) => ({
      snapshot: given.optional('snapshot'),
      on: serverNamed(given.optional('on'), cluster),
    })),
  },
  {
    name: 'etcd rejoin',
    description: "Move a server's old etcd data aside, and join it to the cluster",
    role: 'admin',
    docs: 'recovery.md#rejoin-a-server',
    options: [
      serverOption('server', 'One that was away during a recovery or a restore'),
      clusterOption,
      dryRunOption,
    ],
    action: onCluster(etcdRejoin, (given, cluster) => ({
      server: serverNamed(given.text('server'), cluster) ?? '',
    })),
  },
];
