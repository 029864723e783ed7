import { z } from 'zod';
import { maintenanceOf } from '../../src/kube/harvester/nodes.ts';
import { isServer, isWitness, listNodes } from '../../src/kube/nodes.ts';
import { isTrue, type Node } from '../../src/kube/objects.ts';
import { buttonsFor, markOf } from '../problems/describe.ts';
import { problemsIn } from '../problems/index.ts';
import { incidentsOf, type Problem } from '../problems/problem.ts';
import { type Survey, survey } from '../problems/survey.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ cluster: z.string() });

const AREAS = ['Hosts', 'Nodes', 'VMs', 'Disks'];
const MARKS = ['🔴', '🟡', '🟢'];

function roleOf(node: Node): string {
  if (isWitness(node)) return 'witness';
  return isServer(node) ? 'server' : 'worker';
}

function cordonOf(node: Node): string | false {
  const maintenance = maintenanceOf(node);
  if (maintenance === 'off') return node.spec.unschedulable && 'cordoned';
  return maintenance === 'completed' ? 'in maintenance' : 'being drained for maintenance';
}

/** A Ready outlasts its machine for most of a minute, so the host has the last word. */
function readinessOf(seen: Survey, node: Node, problems: Problem[]): string {
  const machine = seen.machines.find((one) => one.node === node.metadata.name);
  const below = problems.find(
    ({ area, machine: lost }) => area === 'Hosts' && lost !== undefined && lost === machine?.name,
  );
  return below
    ? below.title.replace(`${machine?.name} `, '').replace(/^is /, '')
    : isTrue(node, 'Ready')
      ? 'Ready'
      : 'not Ready';
}

function rowOf(seen: Survey, node: Node, problems: Problem[]): { rank: number; lines: string[] } {
  const { name } = node.metadata;
  const host = seen.machines.find((machine) => machine.node === name && machine.isGuest)?.host;
  const readiness = readinessOf(seen, node, problems);
  const rank = readiness !== 'Ready' ? 0 : cordonOf(node) ? 1 : 2;
  const state = [readiness, cordonOf(node), node.status.nodeInfo.kubeletVersion].filter(Boolean);
  return {
    rank,
    lines: [`${MARKS[rank]} ${name} · ${roleOf(node)}${host ? ` on ${host}` : ''}`, state.join(' · ')],
  };
}

export const nodeList: Runbook<z.output<typeof input>> = {
  name: 'node-list',
  version: 1,
  kind: 'read',
  isShared: true,
  input,
  title: () => 'List nodes',

  async run({ world }, { cluster }) {
    const { kube, machines } = world.cluster(cluster);
    const seen = await survey(world, cluster, { certificates: [] });
    // Asked again, for the error that says why there is no list.
    const nodes = seen.nodes ?? (await listNodes(kube));
    const problems = problemsIn(seen).filter(({ area }) => AREAS.includes(area));
    const rows = nodes.map((node) => rowOf(seen, node, problems)).sort((a, b) => a.rank - b.rank);
    const hasRow = ({ area, subjects = [] }: Problem): boolean =>
      ['Hosts', 'Nodes'].includes(area) && nodes.some(({ metadata }) => subjects.includes(metadata.name));
    return {
      blocks: [
        { heading: `Nodes · ${cluster}` },
        ...problems
          .filter((problem) => !hasRow(problem))
          .map((cause) => `${markOf({ cause, symptoms: [] })} ${cause.title}`),
        ...rows.flatMap(({ lines }) => lines),
        ...buttonsFor(incidentsOf(problems)).filter(({ command }) => !command.startsWith('/node list')),
      ],
      result: {
        nodes: nodes.map((node) => ({
          name: node.metadata.name,
          role: roleOf(node),
          ready: isTrue(node, 'Ready'),
          cordoned: node.spec.unschedulable,
          maintenance: maintenanceOf(node) !== 'off',
          version: node.status.nodeInfo.kubeletVersion,
          host:
            machines.find((machine) => machine.node === node.metadata.name && machine.isGuest)?.host ?? null,
        })),
        problems: problems.map(({ title }) => title),
      },
    };
  },
};
