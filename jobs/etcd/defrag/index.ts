import { z } from 'zod';
import { type Block, bullets, listed } from '../../../src/common/blocks.ts';
import { formatBytes } from '../../../src/common/format.ts';
import { describeCondition, judge, votersOf } from '../../../src/etcd/quorum.ts';
import { labelOf } from '../../../src/etcd/view.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { observeEtcd } from '../../steps/etcd/observe.ts';
import { requireAllowed } from '../../steps/etcd/quorum.ts';
import type { Runbook, World } from '../../world.ts';
import { compact, defragmentInTurn, disarm, hasNoSpace, leaderLast, turnMemo } from './steps.ts';

const input = z.object({ cluster: z.string() });

interface Facts {
  cluster: string;
  members: { id: string; label: string; size: number; inUse: number }[];
  leftOut: string[];
  hasNoSpace: boolean;
  hasDowntime: boolean;
  /** The leader, if another member can take over from it. */
  handsOver?: string;
}

async function observe(world: World, cluster: string): Promise<Facts> {
  const view = await observeEtcd(world, cluster);
  // A learner refuses the call.
  const members = leaderLast(votersOf(view.members).filter(({ status }) => status));
  const verdicts = members.map(({ id }) =>
    requireAllowed(judge(view, { action: 'defragment', targets: [id] })),
  );
  return {
    cluster,
    members: members.map((member) => ({
      id: member.id,
      label: labelOf(member),
      size: member.status?.dbSize ?? 0,
      inUse: member.status?.dbSizeInUse ?? 0,
    })),
    leftOut: view.members
      .filter((member) => !members.includes(member))
      .map((member) => (member.learner ? `${labelOf(member)} is a learner` : describeCondition(member))),
    hasNoSpace: hasNoSpace(view),
    hasDowntime: verdicts.some(({ decision }) => decision === 'downtime'),
    handsOver: verdicts.find(({ order }) => order.includes('move-leader'))?.leader,
  };
}

function plan({ cluster, members, leftOut, hasNoSpace, hasDowntime, handsOver }: Facts): Plan {
  const blocks: Block[] = [
    { heading: hasNoSpace ? 'Compact, defragment and disarm?' : 'Defragment etcd?' },
    ...(hasNoSpace ? ['🚨 etcd has a NOSPACE alarm, and refuses writes. '] : []),
    ...(hasDowntime
      ? ['⚠️ Downtime: with fewer than three voters, the cluster stalls while a member is defragmented.']
      : []),
    'One at a time, the leader last:',
    ...bullets(
      members.map(({ label, size, inUse }) => `${label}: ${formatBytes(size)}, ${formatBytes(inUse)} in use`),
      7,
    ),
    ...listed('Left out:', leftOut),
    `${handsOver ? `${handsOver} is etcd's leader, and hands over before its turn.` : "etcd's leader stays."} No pod moves or restarts.`,
  ];
  return {
    blocks,
    label: 'Confirm defrag',
    downtimeIn: hasDowntime ? [cluster] : [],
    disturbs: hasDowntime ? ['*'] : members.map(({ label }) => label),
    boundTo: [members.map(({ id }) => id).sort(), hasNoSpace],
  };
}

export const etcdDefrag: Runbook<z.output<typeof input>> = {
  name: 'etcd-defrag',
  version: 2,
  kind: 'change',
  input,
  title: () => 'Defragment etcd',

  async run(run, { cluster }) {
    const { facts, recall } = await run.phase<Facts>({
      id: 'defrag',
      observe: ({ world }) => observe(world, cluster),
      touches: () => [{ cluster }],
      plan,
      steps: ({ members, hasNoSpace }) => [
        ...(hasNoSpace ? [compact(cluster)] : []),
        ...defragmentInTurn(
          cluster,
          members.map(({ id }) => id),
        ),
        ...(hasNoSpace ? [disarm(cluster)] : []),
      ],
    });
    const members = facts.members
      .flatMap((_, index) => recall(turnMemo(index)) ?? [])
      .map(({ id, label, before, after = before }) => ({ id, node: label, before, after }));
    const freedBytes = members.reduce((sum, { before, after }) => sum + Math.max(0, before - after), 0);
    return {
      blocks: [
        `Freed ${formatBytes(freedBytes)}.${facts.hasNoSpace ? ' The NOSPACE alarm is off.' : ''}`,
        ...bullets(
          members.map(({ node, before, after }) => `${node}: ${formatBytes(before)} → ${formatBytes(after)}`),
          7,
        ),
        ...listed('Left out:', facts.leftOut),
      ],
      result: { freedBytes, members },
    };
  },
};
