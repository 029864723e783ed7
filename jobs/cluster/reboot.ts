import { z } from 'zod';
import { type Block, bullets, button, listed } from '../../src/common/blocks.ts';
import { Refusal } from '../../src/common/errors.ts';
import { count, inWords } from '../../src/common/format.ts';
import { allMachines } from '../../src/config/inventory.ts';
import type { ClusterConfig } from '../../src/config/schema.ts';
import { listNodes } from '../../src/kube/nodes.ts';
import { isTrue } from '../../src/kube/objects.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { describeStillFailing, stillCordoned } from '../steps/reboot/conclusion.ts';
import {
  type NodeReboot,
  nodeRebootPhase,
  nodeRebootSteps,
  observeNodeReboot,
  partsOf,
} from '../steps/reboot/node.ts';
import {
  askOnlyIfNew,
  describeRisks,
  describeTurn,
  downtimeIn,
  inRolloutOrder,
  termsOf,
} from '../steps/rolling.ts';
import { awaitStorage, describeUnwellStorage, type UnwellStorage, unwellStorage } from '../steps/storage.ts';
import type { Context, Runbook } from '../world.ts';

const input = z.object({
  cluster: z.string(),
  role: z.enum(['server', 'agent']).optional(),
  nodes: z.array(z.string()).optional(),
});
type Input = z.output<typeof input>;

interface Facts {
  turns: { machine: string; reboot: NodeReboot }[];
  leftOut: string[];
  unwellStorage: NonNullable<UnwellStorage>;
}

async function observe(context: Context, { cluster: name, role, nodes: only }: Input): Promise<Facts> {
  const cluster = context.world.cluster(name);
  const [nodes, view, volumes] = await Promise.all([
    listNodes(cluster.kube),
    cluster.etcd.observe(),
    unwellStorage(cluster),
  ]);
  const known = allMachines(context.world.config).filter(
    (machine) => machine.cluster === name && machine.role !== 'none',
  );
  const wanted = known.filter(
    (machine) =>
      (role ?? machine.role) === machine.role &&
      (only?.includes(machine.name) ?? true) &&
      nodes.some(({ metadata }) => metadata.name === machine.node),
  );
  const isReady = (node: string): boolean =>
    nodes.some((other) => other.metadata.name === node && isTrue(other, 'Ready'));
  const ready = wanted.filter(({ node }) => isReady(node));
  // A guest goes down with its host, so it needs no turn of its own.
  const ordered = inRolloutOrder(
    ready.filter(({ isGuest, host }) => !isGuest || !ready.some((other) => other.name === host)),
    view,
  );
  const seen = await Promise.all(
    ordered.map(async ({ name: machine }) => ({
      machine,
      reboot: await observeNodeReboot(context, machine),
    })),
  );
  // A Node stays Ready for a while after its guest has stopped.
  const stopped = seen.filter(({ reboot }) => 'guest' in reboot && reboot.guest.vm.isStopped);
  const turns = seen.filter((turn) => !stopped.includes(turn));
  if (turns.length === 0) throw new Refusal('No such Node is both Ready and in the config.');
  return {
    turns,
    leftOut: [
      ...stopped.map(({ machine }) => `${machine} is stopped`),
      ...wanted.filter(({ node }) => !isReady(node)).map(({ node }) => `${node} is not Ready`),
      ...nodes
        .filter(({ metadata }) => !known.some(({ node }) => node === metadata.name))
        .map(({ metadata }) => `${metadata.name} is not in the config`),
    ],
    unwellStorage: volumes,
  };
}

function plan({ turns, leftOut, unwellStorage }: Facts, timeouts: ClusterConfig['timeouts']): Plan {
  const parts = turns.flatMap(({ reboot }) => partsOf(reboot));
  return {
    blocks: [
      { heading: `Reboot ${count(turns.length, 'node')}?` },
      ...describeRisks(parts),
      ...describeUnwellStorage(unwellStorage),
      { heading: 'One at a time' },
      ...bullets(
        turns.map(({ machine, reboot }) => `${machine}: ${describeTurn(partsOf(reboot))}`),
        turns.length,
      ),
      ...listed('Left out:', leftOut),
      '',
      ...(parts.some(({ verdict }) => verdict?.order.includes('move-leader'))
        ? []
        : ["etcd's leader stays where it is."]),
      'Each is drained and gated. The next waits until the workloads are Ready again, and replicated storage is whole.',
    ],
    label: 'Confirm reboot',
    downtimeIn: downtimeIn(parts),
    laterSteps: turns.flatMap(({ reboot }) => nodeRebootSteps(reboot, timeouts)),
    boundTo: termsOf(parts),
  };
}

export const clusterReboot: Runbook<Input> = {
  name: 'cluster-reboot',
  version: 2,
  kind: 'change',
  input,
  title: ({ role, nodes }) =>
    nodes
      ? `Reboot ${inWords(nodes, 3)}`
      : `Reboot the ${role === 'server' ? 'servers' : role ? 'workers' : 'cluster'}`,
  next: ({ cluster }, { left }) =>
    left.length > 0
      ? [button('Reboot the rest', `/cluster reboot cluster:${cluster} nodes:${left.join(',')}`)]
      : [],

  async run(run, given) {
    const cluster = run.world.cluster(given.cluster);
    const { facts } = await run.phase<Facts>({
      id: 'cluster',
      observe: (context) => observe(context, given),
      touches: ({ turns }) => turns.map(({ machine }) => ({ machine })),
      plan: (seen) => plan(seen, cluster.config.timeouts),
      steps: () => [],
    });
    const machines = facts.turns.map(({ machine }) => machine);
    await run.showBoard(machines.map((machine) => ({ label: machine, phase: `reboot-${machine}` })));

    const approved = termsOf(facts.turns.flatMap(({ reboot }) => partsOf(reboot)));
    const caveats: Block[] = [];
    for (const machine of machines) {
      const turn = await run.phase(
        nodeRebootPhase(machine, cluster.config.timeouts, (own, seen) =>
          askOnlyIfNew(own, termsOf(partsOf(seen)), approved),
        ),
      );
      caveats.push(...stillCordoned(partsOf(turn.facts)), ...describeStillFailing(turn.steps));
      await awaitStorage(run, cluster, machine, facts.unwellStorage);
    }
    return {
      blocks: [`Rebooted ${machines.join(', ')}.`, ...caveats, ...listed('Left out:', facts.leftOut, 8)],
      result: { rebooted: machines },
    };
  },
};
