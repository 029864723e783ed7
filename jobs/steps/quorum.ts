import type { Block } from '../../src/common/blocks.ts';
import { Refusal } from '../../src/common/errors.ts';
import { chooseLeader, describeTolerance, isHealthy, type Verdict } from '../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../src/etcd/view.ts';
import { done, notYet, type Outcome, skipped } from '../../src/runs/runbook.ts';
import type { Cluster, Step, StepContext } from '../world.ts';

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
  await (await cluster.etcd.clientFor(from)).moveLeader(to.id);
  return agreedLeader(await cluster.etcd.observe())?.id === to.id
    ? done(`Moved etcd's leader to ${labelOf(to)}`)
    : notYet(`the members do not all name ${labelOf(to)} as leader`);
}

/** Nothing if the node does not lead, or if nobody could take over. */
export async function handOverIfLeading(
  step: StepContext,
  cluster: Cluster,
  view: EtcdView,
  node: string,
): Promise<Outcome | undefined> {
  const leader = view.members.find((member) => member.leader && member.node === node && isHealthy(member));
  const successor = leader && chooseLeader(view.members, [leader.id]);
  return leader && successor ? await transferLeadership(step, cluster, leader, successor) : undefined;
}

export function moveLeaderAway(clusterName: string, node: string): Step {
  return {
    id: 'move-leader',
    title: `Move etcd's leader off ${node}`,
    effect: 'reversible',
    async act(step) {
      const cluster = step.world.cluster(clusterName);
      const view = await cluster.etcd.observe();
      return (await handOverIfLeading(step, cluster, view, node)) ?? skipped(`${node} is not leading`);
    },
  };
}
