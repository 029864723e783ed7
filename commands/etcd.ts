import { etcdDefrag } from '../jobs/etcd/defrag/index.ts';
import { etcdMoveLeader } from '../jobs/etcd/move-leader.ts';
import { etcdPromote } from '../jobs/etcd/promote.ts';
import { etcdRemoveMember } from '../jobs/etcd/remove-member.ts';
import { etcdSnapshot, etcdSnapshots } from '../jobs/etcd/snapshot.ts';
import { etcdStatus } from '../jobs/etcd/status.ts';
import { isHealthy } from '../src/etcd/quorum.ts';
import { labelOf, type Member } from '../src/etcd/view.ts';
import { type Command, clusterIn, clusterOption, dryRunOption, type Option, onCluster } from './options.ts';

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
    docs: 'etcd.md#snapshots',
    options: [clusterOption],
    action: onCluster(etcdSnapshot, () => ({})),
  },
  {
    name: 'etcd snapshots',
    description: 'List the snapshots that Slipway keeps',
    role: 'viewer',
    docs: 'etcd.md#snapshots',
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
];
