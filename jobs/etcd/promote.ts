import { z } from 'zod';
import { raise, Unreachable } from '../../src/common/errors.ts';
import {
  chooseLeader,
  describeTolerance,
  hostRisksWith,
  isHealthy,
  judgePromotion,
} from '../../src/etcd/quorum.ts';
import type { MemberRef, Outcome } from '../../src/runs/api/index.ts';
import { done, retry, retryThenRefuse } from '../../src/runs/api/index.ts';
import { findMember, observeEtcd, plannedMember, reachEtcd, refTo } from '../steps/etcd/observe.ts';
import { quorumRefusal, requireAllowed } from '../steps/etcd/quorum.ts';
import { takeSnapshot } from '../steps/etcd/snapshot.ts';
import type { Runbook, Step, StepContext } from '../world.ts';

const input = z.object({ cluster: z.string(), member: z.string() });

async function isVoter({ world }: StepContext, member: MemberRef): Promise<boolean> {
  return (await world.cluster(member.cluster).etcd.observe()).members.some(
    ({ id, learner }) => id === member.id && !learner,
  );
}

async function objection({ world }: StepContext, member: MemberRef): Promise<Outcome | undefined> {
  const view = await reachEtcd(world, member.cluster);
  const learner = plannedMember(view, member);
  const verdict = judgePromotion(view, learner);
  if (verdict.decision === 'refused') return retryThenRefuse(quorumRefusal(verdict));
  return isHealthy(learner) ? undefined : retry(`${member.label} is ${learner.lag} entries behind`);
}

function promote(member: MemberRef, timeoutMs: number): Step[] {
  const catchUp: Step = {
    id: 'catch-up',
    title: `Wait for ${member.label} to catch up`,
    effect: 'read',
    timeoutMs,
    act: async (step) => (await objection(step, member)) ?? done(`${member.label} has caught up`),
  };
  const promotion: Step = {
    id: 'promote',
    title: `Promote ${member.label}`,
    effect: 'reversible',
    commits: true,
    timeoutMs,
    isDone: (step) => isVoter(step, member),
    guard: (step) => objection(step, member),
    async act(step) {
      const { etcd } = step.world.cluster(member.cluster);
      const { members } = await etcd.observe();
      // Only the leader knows how far the learner has got.
      const via =
        members.find((voter) => voter.leader && isHealthy(voter)) ??
        chooseLeader(members, []) ??
        raise(new Unreachable('no voter is healthy'));
      await etcd.using(via, (client) => client.promote(member.id));
      return (await isVoter(step, member))
        ? done(`Promoted ${member.label}`)
        : retry(`${member.label} is still a learner`);
    },
  };
  return [catchUp, ...takeSnapshot(member.cluster), promotion];
}

export const etcdPromote: Runbook<z.output<typeof input>> = {
  name: 'etcd-promote',
  version: 2,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: ({ member }) => `Promote etcd member ${member}`,

  async run(run, { cluster, member: typed }) {
    const { facts } = await run.phase<{ member: MemberRef; effect?: string }>({
      id: 'promote',
      async observe({ world }) {
        const view = await observeEtcd(world, cluster);
        const member = findMember(view, typed);
        const verdict = member.learner ? requireAllowed(judgePromotion(view, member)) : undefined;
        const risks = hostRisksWith(view.members, member).map((risk) => `⚠️ ${risk}`);
        return {
          member: refTo(cluster, member),
          effect:
            verdict &&
            `etcd: ${verdict.reason} ${risks.join(' ') || describeTolerance(verdict.toleratedAfter)}`,
        };
      },
      touches: () => [{ cluster }],
      plan: ({ member, effect }) =>
        effect === undefined
          ? undefined
          : {
              blocks: [
                { heading: `Promote ${member.label} to a voter?` },
                member.id,
                effect,
                'Once it has caught up, and after a snapshot.',
              ],
              label: 'Confirm promotion',
              boundTo: [member.id, effect],
            },
      steps: ({ member, effect }) =>
        effect ? promote(member, run.world.cluster(cluster).config.timeouts.gate) : [],
    });
    const { member, effect } = facts;
    return {
      blocks: [
        effect ? `${member.label} is now a voter.` : `${member.label} is a voter already. Nothing to do.`,
      ],
      result: { id: member.id, node: member.label },
    };
  },
};
