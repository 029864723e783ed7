import { z } from 'zod';
import { describeCondition, isHealthy } from '../../../src/etcd/quorum.ts';
import { type Member, memberOnNode } from '../../../src/etcd/view.ts';
import { installedRoleOf, promoteStatusOf } from '../../../src/kube/harvester/nodes.ts';
import { isServer } from '../../../src/kube/nodes.ts';
import { isTrue, type Node } from '../../../src/kube/objects.ts';
import { findNode } from '../../steps/drain/node.ts';
import type { Runbook } from '../../world.ts';

const MANAGEMENT_NODES = 3;

/** Harvester takes the oldest Ready node, those installed as management first, and never one installed as a worker. */
function nextInLine(nodes: Node[]): Node | undefined {
  const rank = (node: Node): number => ['management', 'witness', undefined].indexOf(installedRoleOf(node));
  const age = ({ metadata }: Node): string => metadata.creationTimestamp ?? '';
  return nodes
    .filter((node) => !isServer(node) && rank(node) >= 0 && isTrue(node, 'Ready'))
    .sort((a, b) => rank(a) - rank(b) || age(a).localeCompare(age(b)))[0];
}

/** Where Harvester's own promotion of this node stands, or why there is none. */
export function describePromotion(node: Node, nodes: Node[]): string {
  const { name } = node.metadata;
  const status = promoteStatusOf(node);
  if (status === 'running') return `⏳ Harvester is promoting ${name}.`;
  if (status === 'failed' || status === 'unknown')
    return `🔴 Harvester's promotion of ${name} is "${status}", which blocks every other. See the job harvester-promote-${name} in harvester-system.`;
  if (isServer(node)) return `🟢 ${name} ${status ? 'has been promoted' : 'is a management node already'}.`;
  const managing = nodes.filter(isServer).length;
  if (managing >= MANAGEMENT_NODES)
    return `⚪ No promotion is due: there are ${managing} management nodes. One is promoted when one of those is deleted, not when it fails.`;
  if (installedRoleOf(node) === 'worker')
    return `⚪ ${name} was installed as a worker, and those are never promoted.`;
  if (nodes.length < MANAGEMENT_NODES)
    return `⚪ No promotion is due until the cluster has ${MANAGEMENT_NODES} nodes.`;
  const blocker = nodes.find((other) =>
    ['running', 'failed', 'unknown'].includes(promoteStatusOf(other) ?? ''),
  );
  if (blocker)
    return `🟡 ${name} waits for ${blocker.metadata.name}, whose promotion is "${promoteStatusOf(blocker)}".`;
  if (!isTrue(node, 'Ready')) return `🟡 ${name} is not Ready, so it is passed over.`;
  const next = nextInLine(nodes);
  return next === node
    ? `⏳ ${name} is next, and its promotion has not begun.`
    : `🟡 ${next?.metadata.name} is ahead of ${name}.`;
}

function describeMember(member: Member | undefined): string {
  if (!member) return 'etcd has no member on it.';
  if (!isHealthy(member)) return `etcd: ${describeCondition(member)}.`;
  return member.learner ? `etcd: a learner, ${member.lag} entries behind.` : 'etcd: a voter, and caught up.';
}

export const harvesterPromotion: Runbook<{ cluster: string; node: string }> = {
  name: 'harvester-promotion',
  version: 1,
  kind: 'read',
  input: z.object({ cluster: z.string(), node: z.string() }),
  title: ({ node }) => `Promotion of ${node}`,

  async run({ world }, { cluster, node: typed }) {
    const { etcd, machines } = world.cluster(cluster);
    const [{ node, nodes }, view] = await Promise.all([
      findNode(world.cluster(cluster), typed),
      etcd.observe(),
    ]);
    const member = memberOnNode(view, node.metadata.name);
    const known = machines.find((machine) => machine.node === node.metadata.name);
    return {
      blocks: [
        'Harvester promotes nodes by itself, so this only reports.',
        describePromotion(node, nodes),
        describeMember(member),
        ...(member && known?.role === 'agent'
          ? [`Give ${known.machine} "role: server" in Slipway's config.`]
          : []),
      ],
      result: {
        node: node.metadata.name,
        status: promoteStatusOf(node) ?? null,
        voter: member !== undefined && !member.learner,
      },
    };
  },
};
