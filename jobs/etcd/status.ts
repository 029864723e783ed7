import { z } from 'zod';
import type { Block } from '../../src/common/blocks.ts';
import { count, formatBytes } from '../../src/common/format.ts';
import {
  criticalHosts,
  describeTolerance,
  failuresTolerated,
  isHealthy,
  votersOf,
} from '../../src/etcd/quorum.ts';
import { type Condition, type EtcdView, labelOf, type Member } from '../../src/etcd/view.ts';
import { isOnSqlite, noMemberAnswers, waysBackToQuorum } from '../steps/etcd/observe.ts';
import type { Cluster, Runbook } from '../world.ts';

const input = z.object({ cluster: z.string() });

const LOOKS: Record<Condition, { mark: string; text?: string }> = {
  healthy: { mark: '🟢' },
  lagging: { mark: '🟡', text: 'lagging' },
  'no-quorum': { mark: '🟡', text: 'answers, but no read went through' },
  stopped: { mark: '🔴', text: 'stopped: its port is closed' },
  'never-started': { mark: '⚪', text: 'added, but never started' },
  unknown: { mark: '🔴', text: 'no answer' },
};

function describeMember(member: Member, view: EtcdView, quota: number): Block[] {
  const { status, condition, lag, problem } = member;
  const role = member.learner ? 'learner' : member.leader ? 'leader' : 'follower';
  const { mark, text } = LOOKS[condition];
  const alarms = view.alarms
    .filter(({ memberId }) => memberId === member.id)
    .map(({ alarm }) => `🚨 ${alarm} alarm`);
  return [
    '',
    {
      heading: `${mark} ${member.node || 'unnamed'} · ${status || member.learner ? role : 'voter'}${member.witness ? ' · witness' : ''}`,
    },
    status ? `${member.id} · v${status.version}` : member.id,
    ...(status
      ? [
          `${formatBytes(status.dbSize)} of ${formatBytes(quota)} (${Math.round((100 * status.dbSize) / quota)}%) · lag ${lag}`,
        ]
      : []),
    ...(text ? [problem && problem !== 'no answer in time' ? `${text}: ${problem}` : text] : []),
    ...alarms,
    ...(member.hasNode === false && member.name ? ['⚠️ No Node has this member'] : []),
  ];
}

function describeQuorum(view: EtcdView): Block[] {
  const voters = votersOf(view.members);
  const healthy = `${voters.filter(isHealthy).length} of ${count(voters.length, 'voter')} healthy.`;
  const tolerated = failuresTolerated(view.members);
  if (!view.quorumProven) return [`🔴 Quorum is unproven: no linearizable read succeeded. ${healthy}`];
  const outlook =
    tolerated < 0 ? "It rests on members that Slipway can't reach." : describeTolerance(tolerated);
  return [`${tolerated > 0 ? '🟢' : '🟡'} Quorum proven. ${healthy}`, outlook];
}

function describe(cluster: Cluster, view: EtcdView): Block[] {
  const warnings = [
    ...view.disagreements,
    ...criticalHosts(view.members).map((host) => `Losing ${host} alone would stop the cluster.`),
    ...(view.members.every(({ hasNode }) => hasNode === undefined)
      ? ["The Kubernetes API didn't answer, so members aren't checked against Nodes."]
      : []),
  ];
  return [
    { heading: `etcd · ${cluster.name}` },
    ...describeQuorum(view),
    ...warnings.map((warning) => `⚠️ ${warning}`),
    ...view.members.flatMap((member) => describeMember(member, view, cluster.config.etcd.quota)),
  ];
}

export const etcdStatus: Runbook<z.output<typeof input>> = {
  name: 'etcd-status',
  version: 1,
  kind: 'read',
  isShared: true,
  input,
  title: () => 'etcd status',

  async run({ world }, { cluster: name }) {
    const cluster = world.cluster(name);
    const view = await cluster.etcd.observe();
    if (view.members.length === 0) {
      if (!(await isOnSqlite(world, cluster))) throw await noMemberAnswers(cluster, view);
      return {
        blocks: [
          `${name} is a k3s on SQLite: it has no etcd, so no members and no quorum. To add servers, first restart it with --cluster-init.`,
        ],
        result: { cluster: name, datastore: 'sqlite', members: [] },
      };
    }
    return {
      blocks: [
        ...describe(cluster, view),
        ...(view.quorumProven ? [] : await waysBackToQuorum(cluster, view)),
      ],
      result: {
        cluster: name,
        datastore: 'etcd',
        quorumProven: view.quorumProven,
        failuresTolerated: Math.max(0, failuresTolerated(view.members)),
        disagreements: view.disagreements,
        members: view.members.map((member) => ({
          id: member.id,
          name: member.name,
          node: member.hasNode === false || !member.node ? null : labelOf(member),
          leader: member.leader,
          healthy: isHealthy(member),
          learner: member.learner,
          condition: member.condition,
          version: member.status?.version ?? null,
          dbSize: member.status?.dbSize ?? null,
          lag: member.lag ?? null,
          alarms: view.alarms.filter(({ memberId }) => memberId === member.id).map(({ alarm }) => alarm),
        })),
      },
    };
  },
};
