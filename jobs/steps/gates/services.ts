import { bullets } from '../../../src/common/blocks.ts';
import { messageOf } from '../../../src/common/errors.ts';
import { inWords } from '../../../src/common/format.ts';
import { findMachine } from '../../../src/config/inventory.ts';
import { unlessForbidden } from '../../../src/kube/api.ts';
import { readLeaseRenewal } from '../../../src/kube/leases.ts';
import { getNode, isWitness, listDaemonSets, podsOn } from '../../../src/kube/nodes.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, retry, warned } from '../../../src/runs/api/index.ts';
import type { Step, StepContext, World } from '../../world.ts';
import { askWhetherToWait, choseToGoOn } from '../ask-to-wait.ts';
import { configuredGateProblem, problemWith } from './checks.ts';
import { gatesFor } from './index.ts';

// The gates of machines that stayed on while k3s or RKE2 restarted on them.

const ID = 'gates';

/** What was still wrong when the run went on. */
export const gatesLeftFailing: Memo<string[]> = { key: 'gates-left-failing' };

/** The user's own gates that fail now, by id. With a machine off, an application's often does. */
export async function failingGatesOf(world: World, name: string): Promise<string[]> {
  const cluster = world.cluster(name);
  const failing = cluster.config.gates.map(async (gate) =>
    (await configuredGateProblem(world, cluster, gate).catch(messageOf)) ? [`configured-${gate.name}`] : [],
  );
  return (await Promise.all(failing)).flat();
}

/** With no new boot ID, only a renewed Lease shows that a Node's Ready is fresh. */
async function staleLease(step: StepContext, cluster: string, node: string): Promise<string | undefined> {
  const firstSeen: Memo<string> = { key: `lease/${node}` };
  const { kube } = step.world.cluster(cluster);
  const renewal = await unlessForbidden(readLeaseRenewal(kube, node).then((time = '') => time));
  if (renewal === undefined) return undefined;
  if (step.recall(firstSeen) === undefined) await step.remember(firstSeen, renewal);
  return renewal === step.recall(firstSeen) ? `${node} has not reported since the restart` : undefined;
}

async function problemOn(step: StepContext, name: string, excused: string[]): Promise<string | undefined> {
  const { world } = step;
  const machine = findMachine(world.config, name);
  const cluster = world.cluster(machine.cluster);
  const [stale, node, pods, daemonSets] = await Promise.all([
    staleLease(step, cluster.name, machine.node),
    getNode(cluster.kube, machine.node),
    podsOn(cluster.kube, machine.node),
    listDaemonSets(cluster.kube),
  ]);
  if (stale) return stale;
  const gates = gatesFor(cluster, machine, {
    hasMember: machine.role === 'server' && !excused.includes('member'),
    hasSsh: true,
    isWitness: node !== undefined && isWitness(node),
    daemonSets,
    pods,
  });
  for (const { id, check } of gates.filter((gate) => gate.check.kind !== 'booted')) {
    const problem = excused.includes(id) ? undefined : await problemWith(world, machine, check);
    if (problem) return problem;
  }
  return undefined;
}

/** Each is a list of gates, by id. */
interface Exceptions {
  /** Reported if they still fail, and not waited for. */
  failingBefore: string[];
  excused?: string[];
}

/** There is nothing to go back to, so gates that keep failing are a question. */
export function passServiceGates(
  cluster: string,
  machines: string[],
  { failingBefore, excused = [] }: Exceptions,
): Step {
  const problemsNow = async (step: StepContext, but = [...excused, ...failingBefore]): Promise<string[]> => {
    const found = await Promise.all(machines.map((name) => problemOn(step, name, but).catch(messageOf)));
    return [...new Set(found.flatMap((problem) => problem ?? []))];
  };
  return {
    id: ID,
    title: `Check the gates of ${inWords(machines, 3)}`,
    effect: 'read',
    makesSafe: true,
    canBeLeft: true,
    ifLeft: [`${inWords(machines, 3)} had yet to pass the gates.`],
    timeoutMs: gateTimeout(cluster),
    async act(step) {
      const awaited = await problemsNow(step);
      if (awaited[0] && !choseToGoOn(step, ID, [])) return retry(awaited[0]);
      const problems =
        awaited.length > 0 || failingBefore.length === 0 ? awaited : await problemsNow(step, excused);
      if (problems.length === 0) return done(`${inWords(machines, 3)} passed the gates`);
      await step.remember(gatesLeftFailing, problems);
      return warned(problems.join('; '));
    },
    async onTimeout(step, reason) {
      const problems = await problemsNow(step);
      const blocks = [
        { heading: 'A gate still fails' },
        ...bullets(problems.length > 0 ? problems : [reason], 6),
      ];
      return await askWhetherToWait(
        step,
        { key: ID, blocks, covers: [] },
        'Go on regardless',
        'Leave it as it is',
      );
    },
  };
}

export const gateTimeout =
  (cluster: string) =>
  (world: World): number =>
    world.cluster(cluster).config.timeouts.gate;
