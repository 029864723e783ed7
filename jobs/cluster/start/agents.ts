import { listedInFull } from '../../../src/common/blocks.ts';
import { firstFew } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import { agentProblem, detectAgents, type Staleness } from '../../../src/kube/node-agents.ts';
import { listDaemonSets, listNodes } from '../../../src/kube/nodes.ts';
import type { Node } from '../../../src/kube/objects.ts';
import { runsOn } from '../../../src/kube/scheduling/selectors.ts';
import { done, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import type { ShutdownRecord } from '../../../src/state/shutdowns.ts';
import { askWhetherToWait, choseToGoOn } from '../../steps/ask-to-wait.ts';
import type { Step, StepContext } from '../../world.ts';
import type { MachineToStart } from './facts.ts';
import { isExpected } from './readiness.ts';

const ID = 'agents-ready';

/** A pod's Ready outlasts a shutdown, so only containers count that started after the machine was known to be off. */
export function stalenessOf(
  machine: MachineToStart,
  node: Node,
  record: Pick<ShutdownRecord, 'at'> | undefined,
): Staleness | undefined {
  const hasRebooted = machine.bootId !== undefined && machine.bootId !== node.status.nodeInfo.bootID;
  const offAt = machine.isOff ? machine.seenAt : record && hasRebooted ? Date.parse(record.at) : undefined;
  // Kubernetes gives whole seconds.
  return offAt === undefined ? undefined : { before: offAt - (offAt % SECOND) };
}

/** A Node is Ready before its CNI and CSI pods are, and a VM that starts then gets no network and no disks. */
export function awaitAgents(
  cluster: string,
  machines: MachineToStart[],
  record: ShutdownRecord | undefined,
  timeoutMs: number,
): Step {
  /** One entry for each agent on each node. */
  const look = async (step: StepContext): Promise<{ node: string; problem?: string }[]> => {
    const { kube } = step.world.cluster(cluster);
    const [nodes, daemonSets] = await Promise.all([listNodes(kube), listDaemonSets(kube)]);
    const checks = nodes.flatMap((node) => {
      const machine = machines.find((one) => one.node === node.metadata.name && isExpected(step, one));
      if (!machine) return [];
      return detectAgents(daemonSets.filter((set) => runsOn(set, node))).map(async (agent) => ({
        node: machine.node,
        problem: await agentProblem(kube, machine.node, agent, stalenessOf(machine, node, record)),
      }));
    });
    return await Promise.all(checks);
  };
  const failingAmong = (
    seen: { node: string; problem?: string }[],
  ): { nodes: string[]; lines: string[] } => ({
    nodes: seen.flatMap(({ node, problem }) => (problem ? node : [])),
    lines: seen.flatMap(({ problem }) => problem ?? []),
  });
  return {
    id: ID,
    title: 'Wait for the CNI and CSI pods',
    effect: 'read',
    timeoutMs,
    async act(step) {
      const seen = await look(step);
      const { nodes, lines } = failingAmong(seen);
      if (lines.length === 0) return seen.length > 0 ? done('The CNI and CSI pods are Ready') : skipped();
      return (choseToGoOn(step, ID, nodes) ? warned : retry)(firstFew(lines, 3));
    },
    async onTimeout(step, reason) {
      const { nodes, lines } = failingAmong(await look(step).catch(() => []));
      const blocks = listedInFull(
        { heading: 'The CNI or CSI is not up everywhere' },
        lines.length > 0 ? lines : [reason],
      );
      return await askWhetherToWait(step, { key: ID, blocks, covers: nodes }, 'Go on regardless');
    },
  };
}
