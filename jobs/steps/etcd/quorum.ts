import type { Block } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { describeTolerance, isHealthy, type Verdict } from '../../../src/etcd/quorum.ts';
import type { EtcdView, Member } from '../../../src/etcd/view.ts';

/** Names the rule, and what would make the operation safe. */
export function quorumRefusal({
  rule,
  reason,
  remedy,
  away = [],
}: Pick<Verdict, 'rule' | 'reason' | 'remedy' | 'away'>): Refusal {
  return new Refusal(`Refused to protect etcd's quorum (rule: ${rule}). ${reason}`, {
    details: remedy ? [remedy] : [],
    away,
  });
}

export function requireAllowed<V extends Pick<Verdict, 'decision' | 'rule' | 'reason' | 'remedy'>>(
  verdict: V,
): V {
  if (verdict.decision === 'refused') throw quorumRefusal(verdict);
  return verdict;
}

function describeLeader({ leader, order, decision }: Verdict): string[] {
  if (order.includes('move-leader')) return [`${leader} is etcd's leader, and hands over first.`];
  return leader && decision === 'safe' ? [`${leader} stays etcd's leader.`] : [];
}

export function describeInterruption(verdict: Verdict): Block[] {
  const meanwhile =
    verdict.rule === 'majority-remains'
      ? ` Meanwhile, ${describeTolerance(verdict.toleratedAfter).replace(/^./, (first) => first.toLowerCase())}`
      : '';
  return [
    `${verdict.decision === 'downtime' ? '⚠️ Downtime: ' : ''}${verdict.reason}${meanwhile}`,
    ...describeLeader(verdict),
    ...verdict.warnings.map((warning) => `⚠️ ${warning}`),
  ];
}

/** The leader, if every member that answers names the same one and quorum is proven. */
export function agreedLeader(view: EtcdView): Member | undefined {
  const leader = view.members.find((member) => member.leader);
  const isUnanimous = view.members.every(({ status }) => !status || status.leaderId === leader?.id);
  return leader && isUnanimous && isHealthy(leader) ? leader : undefined;
}
