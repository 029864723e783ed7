import { z } from 'zod';
import { button } from '../../src/common/blocks.ts';
import { Refusal, raise } from '../../src/common/errors.ts';
import { chooseLeader, describeCondition, isHealthy } from '../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../src/etcd/view.ts';
import type { MemberRef } from '../../src/runs/api/index.ts';
import { done, retry, retryThenRefuse } from '../../src/runs/api/index.ts';
import { etcdStatus } from '../problems/buttons.ts';
import { findMember, observeEtcd, plannedMember, refTo } from '../steps/etcd/observe.ts';
import { agreedLeader, quorumRefusal } from '../steps/etcd/quorum.ts';
import type { Runbook, Step } from '../world.ts';

const input = z.object({ cluster: z.string(), to: z.string().optional() });

const noLeader = (): Refusal =>
  quorumRefusal({
    rule: 'no-quorum',
    reason: "etcd's members don't agree on a healthy leader.",
  });

function objectionTo(
  cluster: string,
  view: EtcdView,
  leader: Member,
  successor: Member,
): Refusal | undefined {
  const name = labelOf(successor);
  if (successor.learner)
    return new Refusal(`${name} is a learner, and only a voter can lead. Promote it first.`, {
      details: [button(`Promote ${name}`, `/etcd promote member:${name} cluster:${cluster}`)],
    });
  if (!isHealthy(successor))
    return new Refusal(`Only a healthy, caught-up voter can lead, and ${describeCondition(successor)}.`, {
      away: [name],
    });
  const best = chooseLeader(view.members, [leader.id]);
  return successor.witness && best && !best.witness
    ? new Refusal(`${name} is a witness, which leads only if no other voter can. ${labelOf(best)} can.`)
    : undefined;
}

function moveLeaderTo(to: MemberRef): Step {
  return {
    id: 'move-leader',
    title: `Move etcd's leader to ${to.label}`,
    effect: 'reversible',
    isDone: async ({ world }) => agreedLeader(await world.cluster(to.cluster).etcd.observe())?.id === to.id,
    async act(step) {
      const cluster = step.world.cluster(to.cluster);
      const view = await cluster.etcd.observe();
      const leader = agreedLeader(view);
      if (!leader) return retryThenRefuse(noLeader());
      const successor = plannedMember(view, to);
      const objection = objectionTo(to.cluster, view, leader, successor);
      if (objection) return retryThenRefuse(objection);
      await cluster.etcd.using(leader, (client) => client.moveLeader(to.id));
      return agreedLeader(await cluster.etcd.observe())?.id === to.id
        ? done(`Moved etcd's leader to ${to.label}`)
        : retry(`the members do not all name ${to.label} as leader`);
    },
  };
}

export const etcdMoveLeader: Runbook<z.output<typeof input>> = {
  name: 'etcd-move-leader',
  version: 2,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: () => "Move etcd's leader",

  async run(run, { cluster, to: wanted }) {
    const { facts } = await run.phase<{ from: MemberRef; to: MemberRef }>({
      id: 'move',
      async observe({ world }) {
        const view = await observeEtcd(world, cluster);
        const named = wanted === undefined ? undefined : findMember(view, wanted);
        const leader = agreedLeader(view) ?? raise(noLeader());
        const successor =
          named ??
          chooseLeader(view.members, [leader.id]) ??
          raise(
            new Refusal(`No other voter is healthy and caught up, so ${labelOf(leader)} stays leader.`, {
              details: [etcdStatus(cluster)],
            }),
          );
        const objection = successor === leader ? undefined : objectionTo(cluster, view, leader, successor);
        return objection ? raise(objection) : { from: refTo(cluster, leader), to: refTo(cluster, successor) };
      },
      touches: () => [{ cluster }],
      plan: ({ from, to }) =>
        from.id === to.id
          ? undefined
          : {
              blocks: [
                { heading: `Move etcd's leader to ${to.label}?` },
                `From ${from.label} (${from.id})`,
                `To ${to.label} (${to.id})`,
                'Writes pause for a moment, and none is lost.',
              ],
              label: 'Confirm move',
              boundTo: [from.id, to.id],
            },
      steps: ({ from, to }) => (from.id === to.id ? [] : [moveLeaderTo(to)]),
    });
    const { from, to } = facts;
    return {
      blocks: [
        from.id === to.id
          ? `${to.label} leads already. Nothing to do.`
          : `${to.label} now leads, and every member that answers agrees.`,
      ],
      result: { leader: { id: to.id, node: to.label }, previous: { id: from.id, node: from.label } },
    };
  },
};
