import type { Block } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { chooseLeader, describeTolerance, isHealthy, type Verdict } from '../../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../../src/etcd/view.ts';
import { done, type Outcome, retry, skipped } from '../../../src/runs/api/runbook.ts';
import type { Cluster, Step, StepContext } from '../../world.ts';
import type { MemberRef } from './observe.ts';

/** Names the rule, and what would make the operation safe. */
export function quorumRefusal({
  rule,
  reason,
  remedy,
}: Pick<Verdict, 'rule' | 'reason' | 'remedy'>): Refusal {
  return new Refusal(`Refused to protect etcd's quorum (rule: ${rule}). ${reason}`, {
    details: remedy ? [remedy] : [],
  });
}

export function requireAllowed<V extends Pick<Verdict, 'decision' | 'rule' | 'reason' | 'remedy'>>(
  verdict: V,
): V {
  if (verdict.decision === 'refused') throw quorumRefusal(verdict);
  return verdict;
}

export function describeInterruption(verdict: Verdict): Block[] {
  const meanwhile =
    verdict.rule === 'majority-remains'
      ? ` Meanwhile, ${describeTolerance(verdict.toleratedAfter).replace(/^./, (first) => first.toLowerCase())}`
      : '';
  return [
    `${verdict.decision === 'downtime' ? '⚠️ Downtime: ' : ''}${verdict.reason}${meanwhile}`,
    ...verdict.warnings.map((warning) => `⚠️ ${warning}`),
  ];
}

/** The leader, if every member that answers names the same one and quorum is proven. */
export function agreedLeader(view: EtcdView): Member | undefined {
  const leader = view.members.find((member) => member.leader);
  const isUnanimous = view.members.every(({ status }) => !status || status.leaderId === leader?.id);
  return leader && isUnanimous && isHealthy(leader) ? leader : undefined;
}

/** Asks the leader to hand over, then reads the result back from every member. */
export async function transferLeadership(
  step: StepContext,
  cluster: Cluster,
  from: Member,
  to: Member,
): Promise<Outcome> {
  await step.ticket();
  await cluster.etcd.using(from, (leader) => leader.moveLeader(to.id));
  return agreedLeader(await cluster.etcd.observe())?.id === to.id
    ? done(`Moved etcd's leader to ${labelOf(to)}`)
    : retry(`the members do not all name ${labelOf(to)} as leader`);
}

function handOverFor(view: EtcdView, memberId: string | undefined): { from: Member; to: Member } | undefined {
  const from = view.members.find((member) => member.leader && member.id === memberId && isHealthy(member));
  const to = from && chooseLeader(view.members, [from.id]);
  return from && to && { from, to };
}

/** Nothing if the member does not lead, or if nobody could take over. */
export async function handOverIfLeading(
  step: StepContext,
  cluster: Cluster,
  view: EtcdView,
  memberId: string | undefined,
): Promise<Outcome | undefined> {
  const handOver = handOverFor(view, memberId);
  return handOver && (await transferLeadership(step, cluster, handOver.from, handOver.to));
}

/** Says nothing unless this member leads when the run gets here. */
export function moveLeaderAway(member: MemberRef): Step {
  return {
    id: 'move-leader',
    title: `Move etcd's leader off ${member.label}`,
    effect: 'reversible',
    guard: async ({ world }) =>
      handOverFor(await world.cluster(member.cluster).etcd.observe(), member.id) ? undefined : skipped(),
    async act(step) {
      const cluster = step.world.cluster(member.cluster);
      return (await handOverIfLeading(step, cluster, await cluster.etcd.observe(), member.id)) ?? skipped();
    },
  };
}
