import { z } from 'zod';
import type { Block } from '../../src/common/blocks.ts';
import { Refusal } from '../../src/common/errors.ts';
import { describeCondition } from '../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../src/etcd/view.ts';
import type { MemberRef } from '../../src/runs/api/index.ts';
import { removeNode } from '../problems/buttons.ts';
import { checkQuorum } from '../steps/disruption/out-of-service.ts';
import { findMember, observeEtcd, plannedMember, reachEtcd, refTo } from '../steps/etcd/observe.ts';
import { quorumRefusal } from '../steps/etcd/quorum.ts';
import { describeRemoval, judgeRemoval, removeMember } from '../steps/etcd/remove-member.ts';
import { takeSnapshot } from '../steps/etcd/snapshot.ts';
import type { Consent, Runbook } from '../world.ts';

const input = z.object({ cluster: z.string(), member: z.string() });

interface Assessment {
  member: MemberRef;
  blocks: Block[];
  boundTo: unknown;
  hasNode: boolean;
}

function assess(cluster: string, view: EtcdView, member: Member): Assessment {
  const verdict = judgeRemoval(view, member);
  const isLive = member.status !== undefined && member.hasNode !== false;
  const pointer: Block[] = [
    'A live node is taken out with /node remove.',
    removeNode(cluster, labelOf(member)),
  ];
  if (verdict.decision === 'refused') {
    const { message, explanation } = quorumRefusal(verdict);
    throw new Refusal(message, {
      ...explanation,
      details: [...(explanation.details ?? []), ...(isLive ? pointer : [])],
    });
  }
  if (isLive) {
    throw new Refusal(
      `${labelOf(member)} is alive, and would rejoin at its next start. This command is for a dead or orphaned member.`,
      { details: pointer },
    );
  }
  return {
    member: refTo(cluster, member),
    blocks: [
      `${member.id}: ${member.status ? `${labelOf(member)} runs, but no Node has it` : describeCondition(member)}.`,
      ...describeRemoval(view, member, verdict),
    ],
    boundTo: [
      member.id,
      member.status !== undefined,
      view.members.map(({ id }) => id),
      verdict.toleratedAfter,
    ],
    hasNode: member.hasNode === true,
  };
}

function consentTo(member: MemberRef): Consent {
  return {
    key: 'removal',
    async describe({ world }) {
      const view = await reachEtcd(world, member.cluster);
      const { blocks, boundTo } = assess(member.cluster, view, plannedMember(view, member));
      return {
        blocks: [{ heading: `Remove the etcd member of ${member.label} now?` }, ...blocks],
        label: 'Confirm removal',
        typed: member.label,
        boundTo,
      };
    },
  };
}

export const etcdRemoveMember: Runbook<z.output<typeof input>> = {
  name: 'etcd-remove-member',
  version: 2,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: ({ member }) => `Remove etcd member ${member}`,

  async run(run, { cluster, member: typed }) {
    const { facts } = await run.phase<Assessment>({
      id: 'remove',
      async observe({ world }) {
        const view = await observeEtcd(world, cluster);
        return assess(cluster, view, findMember(view, typed));
      },
      touches: () => [{ cluster }],
      plan: ({ member, blocks, boundTo }) => ({
        blocks: [
          { heading: `Remove the etcd member of ${member.label}?` },
          ...blocks,
          'An admin then types its name, and a snapshot is taken first.',
        ],
        label: 'Confirm plan',
        disturbs: [member.label],
        boundTo,
      }),
      steps({ member }) {
        const consent = consentTo(member);
        return [
          checkQuorum({ action: 'remove', member }),
          ...takeSnapshot(cluster).map((step) => ({ ...step, consent })),
          removeMember(member, consent),
        ];
      },
    });
    const { member, hasNode } = facts;
    return {
      blocks: [
        `${member.label} (${member.id}) is no longer an etcd member. If its server starts again, it tries to join as a new one.`,
        ...(hasNode ? ['Its Node is still there.', removeNode(cluster, member.label)] : []),
      ],
      result: { id: member.id, node: member.label },
    };
  },
};
