import type { Block } from '../../../src/common/blocks.ts';
import { messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { count } from '../../../src/common/format.ts';
import { chooseLeader, describeTolerance, judge, type Verdict, votersOf } from '../../../src/etcd/quorum.ts';
import type { EtcdView } from '../../../src/etcd/view.ts';
import type { MemberRef } from '../../../src/runs/api/index.ts';
import { done, forGood, retry } from '../../../src/runs/api/index.ts';
import type { Consent, Step, StepContext } from '../../world.ts';

export const judgeRemoval = (view: EtcdView, { id }: Pick<MemberRef, 'id'>): Verdict =>
  judge(view, { action: 'remove', targets: [id] });

export function describeRemoval(view: EtcdView, { id }: Pick<MemberRef, 'id'>, verdict: Verdict): Block[] {
  const voters = votersOf(view.members);
  const after = voters.filter((voter) => voter.id !== id).length;
  return [
    `etcd: ${count(voters.length, 'voter')} → ${after}. ${describeTolerance(verdict.toleratedAfter)}`,
    ...verdict.warnings.map((warning) => `⚠️ ${warning}`),
  ];
}

/** Only a quorum can say so: a cut-off member's list proves nothing. */
export function isGone(view: EtcdView, member: Pick<MemberRef, 'id'>): boolean {
  return view.quorumProven && view.members.length > 0 && !view.members.some(({ id }) => id === member.id);
}

export function removeMember(member: MemberRef, consent: Consent): Step {
  const observe = ({ world }: StepContext): Promise<EtcdView> => world.cluster(member.cluster).etcd.observe();
  // Taken before the disruption guard's look, so that no further probe stands between that and the removal.
  let earlier: EtcdView | undefined;
  return {
    id: 'remove-member',
    title: `Remove the etcd member ${member.id}`,
    effect: 'irreversible',
    consent,
    destroys: forGood([`remove the etcd member ${member.id} (${member.label})`]),
    disrupts: { action: 'remove', member },
    async isDone(step) {
      earlier = await observe(step);
      return isGone(earlier, member);
    },
    async act(step) {
      const survivor =
        chooseLeader(earlier?.members ?? [], [member.id]) ??
        raise(new Unreachable('no other voter is healthy'));
      await step.world
        .cluster(member.cluster)
        .etcd.using(survivor, (client) => client.remove(member.id))
        .catch((error) => /member not found/.test(messageOf(error)) || raise(error));
      return isGone(await observe(step), member)
        ? done(`Removed the etcd member ${member.id} (${member.label})`)
        : retry('etcd still lists the member');
    },
  };
}
