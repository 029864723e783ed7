import type { Block } from '../../../src/common/blocks.ts';
import { Failure, messageOf } from '../../../src/common/errors.ts';
import { readServerLog, releaseAndStart, serverUnitOf } from '../../../src/distros/server-setup.ts';
import { describeCondition, isHealthy } from '../../../src/etcd/quorum.ts';
import { type Member, memberOnNode } from '../../../src/etcd/view.ts';
import { getNode, isEtcdNode, memberNameOf } from '../../../src/kube/nodes.ts';
import type { Outcome } from '../../../src/runs/api/index.ts';
import { done, retry, skipped } from '../../../src/runs/api/index.ts';
import { promotionOf } from '../../../src/state/promotions.ts';
import { removalOf } from '../../../src/state/removals.ts';
import { stampOf } from '../../../src/state/stamp.ts';
import { changeOn } from '../../steps/change-on.ts';
import type { Step, StepContext } from '../../world.ts';
import type { Target } from './candidate.ts';
import { hasJoined } from './leftovers.ts';

const LOG_LINES = 10;

/** From here on it only goes forward: stopping a server that has just become a voter could cost the quorum. */
export function recordPromotion({ cluster, machine, node }: Target): Step {
  return {
    id: 'record-promotion',
    title: `Count ${node} as a server`,
    effect: 'reversible',
    commits: true,
    async act(step) {
      const { world } = step;
      await promotionOf(world.config, machine).write(stampOf(step));
      await removalOf(world.config, cluster, node).remove();
      return skipped();
    },
  };
}

export function startServer(target: Target): Step {
  return {
    id: 'start-server',
    title: `Start ${target.node} as a server`,
    effect: 'reversible',
    commits: true,
    isDone: (step) => hasJoined(step, target),
    async act(step) {
      const { program } = step.world.cluster(target.cluster);
      const script = releaseAndStart(step.world.ssh(target.machine), program, [serverUnitOf(program)]);
      await changeOn(step, target.machine, 'Starting the server', script);
      return done(`Started ${target.node} as a server`);
    },
  };
}

async function serverLog({ world }: StepContext, { cluster, machine }: Target): Promise<Block[]> {
  const { program } = world.cluster(cluster);
  return await readServerLog(world.ssh(machine), program, LOG_LINES).then(
    (log) => [`Last lines of ${serverUnitOf(program)} on ${machine}:`, { code: log.trim() || '(none)' }],
    (error) => [`Its log could not be read: ${messageOf(error)}`],
  );
}

/** The distribution adds and promotes the member itself. These steps only watch. */
export function followMember(target: Target, timeoutMs: number): Step[] {
  const { cluster, node } = target;
  const watch = (
    id: string,
    title: string,
    judge: (member: Member, step: StepContext) => Outcome | Promise<Outcome>,
  ): Step => ({
    id,
    title,
    effect: 'read',
    timeoutMs,
    async act(step) {
      const view = await step.world.cluster(cluster).etcd.observe();
      const split = view.disagreements.find((text) => text.includes('cluster ID'));
      if (split) throw new Failure(`${node} has started a cluster of its own. Stop it at once. ${split}.`);
      const member = memberOnNode(view, node);
      return member ? await judge(member, step) : retry(`etcd lists no member on ${node}`);
    },
    async onTimeout(step, reason) {
      throw new Failure(`${reason}.`, { details: await serverLog(step, target) });
    },
  });
  return [
    watch('member-added', `Wait for ${node} to join etcd`, ({ id, learner }) =>
      done(`${node} has joined etcd as ${id}${learner ? ', a learner' : ''}`),
    ),
    watch('member-voter', `Wait for ${node} to catch up and vote`, (member) => {
      if (member.learner)
        return retry(`${node} is a learner${member.lag ? `, ${member.lag} entries behind` : ''}`);
      return isHealthy(member) ? done(`${node} is a voter, and caught up`) : retry(describeCondition(member));
    }),
    // Its Ready may still be the agent's. This annotation can only be the server's.
    watch('node-registered', `Wait for the Node ${node} to be a server's`, async ({ name }, { world }) => {
      const found = await getNode(world.cluster(cluster).kube, node);
      return found && isEtcdNode(found) && memberNameOf(found) === name
        ? done(`The Node ${node} is a server's`)
        : retry(`the Node ${node} does not name its member yet`);
    }),
  ];
}
