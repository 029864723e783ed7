import { Failure, messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { formatBytes } from '../../../src/common/format.ts';
import { describeCondition, isHealthy, votersOf } from '../../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../../src/etcd/view.ts';
import type { MemberRef, Memo } from '../../../src/runs/api/index.ts';
import { done, losses, retry } from '../../../src/runs/api/index.ts';
import { plannedMember, reachEtcd, refTo } from '../../steps/etcd/observe.ts';
import type { Step, StepContext } from '../../world.ts';

/** Which member a turn took, and its size in bytes before and after. */
export interface Turn extends MemberRef {
  before: number;
  after?: number;
}

export const turnMemo = (index: number): Memo<Turn> => ({ key: `turn-${index}` });

export const hasNoSpace = ({ alarms }: EtcdView): boolean => alarms.some(({ alarm }) => alarm === 'NOSPACE');

export function leaderLast<T extends Pick<Member, 'leader'>>(members: T[]): T[] {
  return members.toSorted((a, b) => Number(a.leader) - Number(b.leader));
}

function anyVoter(view: EtcdView): Member {
  return votersOf(view.members).find(isHealthy) ?? raise(new Unreachable('no voter is healthy'));
}

export function compact(cluster: string): Step {
  return {
    id: 'compact',
    title: "Compact etcd's history",
    effect: 'reversible',
    destroys: losses('Dropped for good', ["etcd's old revisions. Every current key stays"]),
    async act({ world }) {
      const member = anyVoter(await reachEtcd(world, cluster));
      const revision = member.status?.revision ?? '0';
      await world
        .cluster(cluster)
        .etcd.using(member, (client) => client.compact(revision))
        .catch((error) => /has been compacted/.test(messageOf(error)) || raise(error));
      return done(`Compacted the history up to revision ${revision}`);
    },
  };
}

/** Each turn picks its member when it comes, so the leader is last even if leadership has moved since the plan. */
export function defragmentInTurn(cluster: string, ids: string[]): Step[] {
  const pick = (step: StepContext, view: EtcdView, index: number): Member => {
    const chosen = step.recall(turnMemo(index));
    if (chosen) return plannedMember(view, chosen);
    const taken = ids.map((_, other) => step.recall(turnMemo(other))?.id);
    const [next] = leaderLast(view.members.filter(({ id }) => ids.includes(id) && !taken.includes(id)));
    return next ?? raise(new Failure('A member that the plan named has left etcd.'));
  };

  return ids.flatMap((_, index): Step[] => {
    const memo = turnMemo(index);
    const turn = (step: StepContext): Turn => step.recall(memo) ?? raise(new Error('No member was picked'));
    const defragment: Step = {
      id: `defragment-${index}`,
      title: `Defragment member ${index + 1} of ${ids.length}`,
      effect: 'reversible',
      async guard(step) {
        const member = pick(step, await reachEtcd(step.world, cluster), index);
        if (!member.status) return retry(describeCondition(member));
        if (!step.recall(memo))
          await step.remember(memo, { ...refTo(cluster, member), before: member.status.dbSize });
        return undefined;
      },
      disrupts: (step) => ({ action: 'defragment', member: turn(step) }),
      async act(step) {
        const { etcd } = step.world.cluster(cluster);
        await etcd.using(plannedMember(await etcd.observe(), turn(step)), (client) => client.defragment());
        return done(`Defragmented ${turn(step).label}`);
      },
    };
    const recover: Step = {
      id: `recover-${index}`,
      title: `Check member ${index + 1} of ${ids.length}`,
      effect: 'read',
      async act(step) {
        const member = plannedMember(await reachEtcd(step.world, cluster), turn(step));
        if (!isHealthy(member) || !member.status) return retry(describeCondition(member));
        await step.remember(memo, { ...turn(step), after: member.status.dbSize });
        return done(
          `${labelOf(member)} is healthy: ${formatBytes(turn(step).before)} → ${formatBytes(member.status.dbSize)}`,
        );
      },
    };
    return [defragment, recover];
  });
}

export function disarm(cluster: string): Step {
  return {
    id: 'disarm',
    title: 'Disarm the NOSPACE alarm',
    effect: 'reversible',
    isDone: async ({ world }) => !hasNoSpace(await reachEtcd(world, cluster)),
    async guard({ world }) {
      const { quota } = world.cluster(cluster).config.etcd;
      const full = (await reachEtcd(world, cluster)).members.find(
        ({ status }) => status && status.dbSize >= quota,
      );
      if (!full) return undefined;
      throw new Failure(
        `${labelOf(full)} still holds ${formatBytes(full.status?.dbSize ?? 0)}, against a quota of ${formatBytes(quota)}, so the alarm stays.`,
        {
          details: ["Delete data, or raise etcd's quota-backend-bytes and etcd.quota in Slipway's config."],
        },
      );
    },
    async act({ world }) {
      const view = await reachEtcd(world, cluster);
      await world.cluster(cluster).etcd.using(anyVoter(view), async (client) => {
        for (const { memberId, alarm } of view.alarms)
          if (alarm === 'NOSPACE') await client.disarmNoSpace(memberId);
      });
      return hasNoSpace(await reachEtcd(world, cluster))
        ? retry('the alarm is still raised')
        : done('Disarmed the NOSPACE alarm');
    },
  };
}
