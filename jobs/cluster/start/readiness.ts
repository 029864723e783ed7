import { listedInFull } from '../../../src/common/blocks.ts';
import { firstFew } from '../../../src/common/format.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { describeCondition, isHealthy, votersOf } from '../../../src/etcd/quorum.ts';
import { isStaleSince, listNodes } from '../../../src/kube/nodes.ts';
import { isTrue, type Node } from '../../../src/kube/objects.ts';
import { readyzProblem } from '../../../src/kube/readiness.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import { askWhetherToWait, choseToGoOn } from '../../steps/ask-to-wait.ts';
import { isOnSqlite } from '../../steps/etcd/observe.ts';
import { isGivenUp } from '../../steps/power/power-on.ts';
import type { Step, StepContext, World } from '../../world.ts';
import type { MachineToStart } from './facts.ts';

/** Nodes that were not back, and that the run goes on without. */
const notBack: Memo<string[]> = { key: 'not-back' };

export const isExpected = (step: StepContext, machine: MachineToStart): boolean =>
  !isGivenUp(step, machine) && !step.recall(notBack)?.includes(machine.node);

export function awaitQuorum(name: string, timeoutMs: number): Step {
  return {
    id: 'quorum',
    title: "Wait for etcd's quorum",
    effect: 'read',
    timeoutMs,
    async act({ world }) {
      const cluster = world.cluster(name);
      const view = await cluster.etcd.observe();
      if (view.disagreements[0]) return retry(view.disagreements[0]);
      if (view.quorumProven) return done('etcd has quorum');
      if (!cluster.etcd.isConfigured || (view.members.length === 0 && (await isOnSqlite(world, cluster))))
        return skipped();
      const away = votersOf(view.members).filter((member) => !isHealthy(member));
      return retry(`etcd has no quorum: ${away.map(describeCondition).join('; ') || 'no member answers'}`);
    },
  };
}

export function awaitVip(name: string, timeoutMs: number): Step {
  return {
    id: 'vip',
    title: "Wait for the API at the kubeconfig's address",
    effect: 'read',
    timeoutMs,
    async act({ world }) {
      const { kube } = world.cluster(name);
      const problem = await readyzProblem(kube);
      return problem ? retry(problem) : done(`The API is ready at ${kube.address.host}`);
    },
  };
}

/**
 * With every controller off, a Node's Ready outlasts the whole shutdown. Its boot ID tells, against the machine's own
 * or the recorded one. After a power cut, and with no SSH, there is only the time of its last report.
 */
export function isFromEarlierBoot(
  node: Node,
  machine: MachineToStart,
  liveBootId: string | undefined,
): boolean {
  if (liveBootId) return node.status.nodeInfo.bootID !== liveBootId;
  return machine.isOff && isStaleSince(node, { bootId: machine.bootId, at: machine.seenAt });
}

async function problemOf(
  world: World,
  machine: MachineToStart,
  node: Node | undefined,
): Promise<string | undefined> {
  if (!node) return `there is no Node ${machine.node}`;
  const live = await withDeadline(readBootId(world.ssh(machine.name)), 4 * SECOND, machine.name).catch(
    () => undefined,
  );
  if (isFromEarlierBoot(node, machine, live)) return `${machine.node} has not reported since it started`;
  return isTrue(node, 'Ready') ? undefined : `${machine.node} is not Ready`;
}

export function awaitReady(id: string, cluster: string, machines: MachineToStart[], timeoutMs: number): Step {
  const expected = (step: StepContext): MachineToStart[] =>
    machines.filter((machine) => !isGivenUp(step, machine));
  const problems = async (step: StepContext): Promise<{ node: string; text: string }[]> => {
    const nodes = await listNodes(step.world.cluster(cluster).kube);
    const found = expected(step).map(async (machine) => {
      const text = await problemOf(
        step.world,
        machine,
        nodes.find(({ metadata }) => metadata.name === machine.node),
      );
      return text ? [{ node: machine.node, text }] : [];
    });
    return (await Promise.all(found)).flat();
  };
  const namesOf = (some: MachineToStart[]): string => firstFew(some.map(({ node }) => node).sort());
  return {
    id,
    title: `Wait for ${namesOf(machines)} to be Ready`,
    effect: 'read',
    timeoutMs,
    async act(step) {
      if (expected(step).length === 0) return skipped();
      const found = await problems(step);
      if (found.length === 0) return done(`Ready: ${namesOf(expected(step))}`);
      const missing = found.map(({ node }) => node);
      const goesOn = choseToGoOn(step, id, missing);
      if (goesOn) await step.remember(notBack, [...(step.recall(notBack) ?? []), ...missing]);
      return (goesOn ? warned : retry)(
        firstFew(
          found.map(({ text }) => text),
          3,
        ),
      );
    },
    async onTimeout(step, reason) {
      const found = await problems(step).catch(() => []);
      const lines = found.length > 0 ? found.map(({ text }) => text) : [reason];
      const blocks = listedInFull({ heading: 'Not every Node is back' }, lines);
      return await askWhetherToWait(
        step,
        { key: id, blocks, covers: found.map(({ node }) => node) },
        'Go on without',
      );
    },
  };
}
