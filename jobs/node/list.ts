import { z } from 'zod';
import { maintenanceOf } from '../../src/kube/harvester/nodes.ts';
import { isServer, isWitness, listNodes } from '../../src/kube/nodes.ts';
import { isTrue, type Node } from '../../src/kube/objects.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ cluster: z.string() });

function roleOf(node: Node): string {
  if (isWitness(node)) return 'witness';
  return isServer(node) ? 'server' : 'worker';
}

export const nodeList: Runbook<z.output<typeof input>> = {
  name: 'node-list',
  version: 1,
  kind: 'read',
  input,
  title: () => 'List nodes',

  async run({ world }, { cluster }) {
    const { kube, machines } = world.cluster(cluster);
    const nodes = (await listNodes(kube)).map((node) => ({
      name: node.metadata.name,
      role: roleOf(node),
      ready: isTrue(node, 'Ready'),
      cordoned: node.spec.unschedulable,
      maintenance: maintenanceOf(node) !== 'off',
      version: node.status.nodeInfo.kubeletVersion,
      host: machines.find((machine) => machine.node === node.metadata.name && machine.isGuest)?.host ?? null,
    }));
    const urgency = ({ ready, cordoned }: (typeof nodes)[number]): number => (!ready ? 0 : cordoned ? 1 : 2);
    const lines = nodes
      .toSorted((a, b) => urgency(a) - urgency(b))
      .flatMap((node) => [
        `${['🔴', '🟡', '🟢'][urgency(node)]} ${node.name} · ${node.role}${node.host ? ` on ${node.host}` : ''}`,
        [
          node.ready ? 'Ready' : 'not Ready',
          node.maintenance ? 'in maintenance' : node.cordoned && 'cordoned',
          node.version,
        ]
          .filter(Boolean)
          .join(' · '),
      ]);
    return { blocks: [{ heading: `Nodes · ${cluster}` }, ...lines], result: { nodes } };
  },
};
