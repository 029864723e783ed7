import type { Block } from '../../../src/common/blocks.ts';
import { messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { count } from '../../../src/common/format.ts';
import { chooseLeader, describeTolerance, judge, type Verdict, votersOf } from '../../../src/etcd/quorum.ts';
import type { EtcdView } from '../../../src/etcd/view.ts';
import { done, type Outcome, retry, retryThenRefuse } from '../../../src/runs/api/runbook.ts';
import type { Consent, Step, StepContext } from '../../world.ts';
import type { MemberRef } from './observe.ts';
import { handOverIfLeading, quorumRefusal } from './quorum.ts';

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

const isUnlisted = ({ members }: EtcdView, { id }: Pick<MemberRef, 'id'>): boolean =>
  members.length > 0 && !members.some((member) => member.id === id);

/** Only a quorum can say so: a cut-off member's list proves nothing. */
export function isGone(view: EtcdView, member: Pick<MemberRef, 'id'>): boolean {
  return view.quorumProven && isUnlisted(view, member);
}

/** Just after a removal, the member is off the list while a read may not yet go through. That is no refusal. */
export function awaitProofIfUnlisted(view: EtcdView, member: MemberRef): Outcome | undefined {
  return isUnlisted(view, member)
    ? retry(`etcd no longer lists ${member.label}, which a quorum has yet to confirm`)
    : undefined;
}

/** Probes every member, and moves leadership away if it has come back. Nothing means that the way is clear. */
export async function objectionToRemoval(
  step: StepContext,
  view: EtcdView,
  member: MemberRef,
): Promise<Outcome | undefined> {
  const verdict = judgeRemoval(view, member);
  if (verdict.decision === 'refused') return retryThenRefuse(quorumRefusal(verdict));
  const handOver = await handOverIfLeading(step, step.world.cluster(member.cluster), view, member.id);
  return handOver && retry(`${member.label} was leading etcd`);
}

export function removeMember(member: MemberRef, consent: Consent): Step {
  const observe = ({ world }: StepContext): Promise<EtcdView> => world.cluster(member.cluster).etcd.observe();
  // The view that the guard passed is the one acted on, so that no further probe stands between them.
  let checked: EtcdView | undefined;
  return {
    id: 'remove-member',
    title: `Remove the etcd member ${member.id}`,
    effect: 'irreversible',
    consent,
    isDone: async (step) => isGone(await observe(step), member),
    async guard(step) {
      checked = await observe(step);
      return awaitProofIfUnlisted(checked, member) ?? (await objectionToRemoval(step, checked, member));
    },
    async act(step) {
      const survivor =
        chooseLeader(checked?.members ?? [], [member.id]) ??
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
