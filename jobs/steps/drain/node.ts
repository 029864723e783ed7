import { parseAddress } from '../../../src/common/dial.ts';
import { raise, UsageError } from '../../../src/common/errors.ts';
import { findName, unknownName } from '../../../src/common/names.ts';
import type { KubeApi } from '../../../src/kube/api.ts';
import { getNode, listNodes, type NodeIdentity, replaced } from '../../../src/kube/nodes.ts';
import type { Node } from '../../../src/kube/objects.ts';
import type { Cluster, Context, World } from '../../world.ts';

/** A Node as a plan names it. */
export interface ClusterNode extends NodeIdentity {
  cluster: string;
  /** The server whose own API is used, when the kubeconfig's address can't be. */
  via?: string;
}

export function clusterOf(
  world: World,
  { cluster: name, via }: Pick<ClusterNode, 'cluster' | 'via'>,
): Cluster {
  const cluster = world.cluster(name);
  const server = cluster.machines.find(({ machine }) => machine === via);
  return server
    ? {
        ...cluster,
        kube: cluster.kube.through(world.ssh(server.machine).dial, parseAddress(server.apiAddress)),
      }
    : cluster;
}

export const apiFor = (
  { world }: Pick<Context, 'world'>,
  target: Pick<ClusterNode, 'cluster' | 'via'>,
): KubeApi => clusterOf(world, target).kube;

export const targetOf = (cluster: string, { metadata: { name, uid } }: Node): ClusterNode => ({
  cluster,
  name,
  uid,
});

/** By a name that a person typed. */
export async function findNode(
  { kube, machines }: Cluster,
  typed: string,
): Promise<{ node: Node; nodes: Node[] }> {
  const nodes = await listNodes(kube);
  const names = nodes.map(({ metadata }) => metadata.name);
  const node = nodes[names.indexOf(findName(typed, names) ?? '')];
  if (node) return { node, nodes };
  const configured = findName(
    typed,
    machines.map(({ node }) => node),
  );
  throw configured
    ? new UsageError(`${configured} is in the config, but has no Node: it was removed, or has never joined.`)
    : unknownName('node', typed, names);
}

/** Nothing once the very Node that the plan named is gone. */
export async function readIfPresent(context: Context, target: ClusterNode): Promise<Node | undefined> {
  const node = await getNode(apiFor(context, target), target.name);
  return node?.metadata.uid === target.uid ? node : undefined;
}

export async function readPlannedNode(context: Context, target: ClusterNode): Promise<Node> {
  return (await readIfPresent(context, target)) ?? raise(replaced(target));
}
