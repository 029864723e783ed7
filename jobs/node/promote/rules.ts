import { Refusal } from '../../../src/common/errors.ts';
import { count } from '../../../src/common/format.ts';
import {
  describeCondition,
  describeTolerance,
  isHealthy,
  majorityOf,
  votersOf,
} from '../../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../../src/etcd/view.ts';
import type { FlakeRole } from '../../../src/nix/flake-facts.ts';
import { quorumRefusal } from '../../steps/etcd/quorum.ts';

export interface Signs {
  /** Its Node is Ready, and says that it was started as an agent. */
  runsAsAgent: boolean;
  /** Absent if its disk can't be looked at. */
  disk?: { memberName?: string };
}

/**
 * `silent-voter` is a server that is merely down, and whose data may be needed for quorum. A member is `old` only
 * on proof that this machine will never be it again.
 */
export type Standing = 'voter' | 'learner' | 'silent-voter' | 'old';

export function standingOf(
  member: Pick<Member, 'name' | 'learner' | 'status'>,
  { runsAsAgent, disk }: Signs,
): Standing {
  if (member.status) return member.learner ? 'learner' : 'voter';
  if (member.learner) return 'old';
  return disk && (runsAsAgent || disk.memberName !== member.name) ? 'old' : 'silent-voter';
}

/** etcd adds a member only while every voter is connected, and takes one learner at a time. */
export function objectionToJoining(view: EtcdView, node: string): Refusal | undefined {
  const others = view.members.filter((member) => member.node !== node);
  const [unwell, learner] = [
    others.find((member) => !isHealthy(member)),
    others.find((member) => member.learner),
  ];
  if (view.disagreements.length > 0) {
    const remedy = `If ${node} runs a cluster of its own, stop its service first.`;
    return quorumRefusal({ rule: 'split-view', reason: `${view.disagreements.join('. ')}.`, remedy });
  }
  if (view.alarms.some(({ alarm }) => alarm === 'CORRUPT'))
    return quorumRefusal({
      rule: 'corruption',
      reason: 'etcd has a CORRUPT alarm.',
      remedy: 'Replace the corrupt member first.',
    });
  if (!view.quorumProven)
    return quorumRefusal({
      rule: 'no-quorum',
      reason: 'Joining needs quorum, and there is none.',
    });
  if (unwell) {
    const remedy = `Bring it back, or remove it with /etcd remove-member ${labelOf(unwell)}`;
    return quorumRefusal({
      rule: 'majority-must-remain',
      reason: `Joining needs every member, and ${describeCondition(unwell)}.`,
      remedy,
      away: [labelOf(unwell)],
    });
  }
  return learner && new Refusal(`${labelOf(learner)} is still a learner, and etcd takes one at a time.`);
}

/** A count of failures would mislead where one host holds too many voters. */
export function describeGrowth(voters: number, hostRisks: string[] = []): string[] {
  const after = voters + 1;
  return [
    `etcd: ${count(voters, 'voter')} → ${after}.${hostRisks.length > 0 ? '' : ` ${describeTolerance(after - majorityOf(after))}`}`,
    ...hostRisks.map((risk) => `⚠️ ${risk}`),
    ...(after % 2 === 0
      ? [`⚠️ ${after} voters survive no more failures than ${voters}. Aim for an odd number.`]
      : []),
  ];
}

export const votersBesides = (view: EtcdView, node: string): Member[] =>
  votersOf(view.members).filter((member) => member.node !== node);

export function requireJoiningServer(
  machine: string,
  program: string,
  { role, joinsCluster }: FlakeRole,
): void {
  if (role !== 'server') {
    throw new Refusal(`In the flake, ${machine} ${role ? `is an ${role}` : `runs no ${program}`}.`, {
      details: [
        `Enable services.${program} with role = "server", a serverAddr and the server token, commit, and try again.`,
      ],
    });
  }
  if (!joinsCluster) {
    throw new Refusal(
      `${machine} would found a second cluster: in the flake, it is a server that joins no other.`,
      {
        details: [`Set its services.${program}.serverAddr to a live server, commit, and try again.`],
      },
    );
  }
}
