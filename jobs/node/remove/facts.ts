import type { Block } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { customDataDir, startOf } from '../../../src/distros/flags.ts';
import { type EtcdView, memberOnNode } from '../../../src/etcd/view.ts';
import { listMachines, machineOf, mismatches } from '../../../src/kube/harvester/machines.ts';
import type { Finding } from '../../../src/kube/health.ts';
import type { ReplicaFate } from '../../../src/kube/longhorn/volumes.ts';
import { ipAddressesOf, isControlPlane, isEtcdNode } from '../../../src/kube/nodes.ts';
import { conditionOf, isTrue, type Node } from '../../../src/kube/objects.ts';
import type { MemberRef, PlannedMachine } from '../../../src/runs/api/index.ts';
import { type DrainFacts, observeDrain, requireDrainable } from '../../steps/drain/facts.ts';
import { type ClusterNode, clusterOf, targetOf } from '../../steps/drain/node.ts';
import { refTo } from '../../steps/etcd/observe.ts';
import { quorumRefusal, requireAllowed } from '../../steps/etcd/quorum.ts';
import { describeRemoval, judgeRemoval } from '../../steps/etcd/remove-member.ts';
import { findingsIn, readHealth, recently } from '../../steps/gates/health.ts';
import type { World } from '../../world.ts';
import { findStopMethod, locate, type StopMethod } from './access.ts';
import { type LocalData, observeLocalData } from './local-data.ts';
import { readReplicas, requireCopiesElsewhere } from './storage.ts';

export interface MachineRef {
  name: string;
  uid: string;
}

export interface Membership {
  member: MemberRef;
  blocks: Block[];
  /** The verdict's consequences, which a confirmation is bound to. */
  boundTo: unknown;
}

/** Everything that a removal's plan and steps are derived from. */
export interface RemovalFacts {
  target: ClusterNode;
  method: StopMethod;
  /** Absent if it is not in the config. */
  machine?: PlannedMachine;
  hasEtcd: boolean;
  isEtcdNode: boolean;
  /** A server that was started with no other to join, as the first one of a cluster is. */
  isFounder: boolean;
  /** Set if its data folder is not the usual one. */
  dataDir?: string;
  localData: LocalData;
  membership?: Membership;
  /** Absent for a dead node. */
  drain?: DrainFacts;
  /** Absent if Longhorn doesn't know the node. */
  replicas?: ReplicaFate[];
  /** Absent if the cluster has no Cluster API. */
  machines?: { own?: MachineRef; stale: (MachineRef & { text: string })[]; mismatches: string[] };
  /** What was wrong before the run. */
  baseline: Finding[];
}

/** The node's place in etcd, if it has one and the quorum rules let it go. */
export function membershipOf(
  cluster: string,
  view: EtcdView,
  node: Node,
  method: StopMethod,
): Membership | undefined {
  const { name } = node.metadata;
  const member = memberOnNode(view, name);
  if (!member) {
    if (!isEtcdNode(node) || view.quorumProven) return undefined;
    throw quorumRefusal({
      rule: 'members-unknown',
      reason: `${name} is an etcd node, and etcd's members can't be seen.`,
    });
  }
  if (method.kind === 'dead' && member.status)
    throw new Refusal(
      `${name} is not powered off: its etcd member answers. Slipway needs SSH to it, to stop it.`,
    );
  const verdict = requireAllowed(judgeRemoval(view, member));
  const handOver = member.leader ? [`${name} leads etcd, and hands over first.`] : [];
  return {
    member: refTo(cluster, member),
    blocks: [...describeRemoval(view, member, verdict), ...handOver],
    boundTo: [member.id, verdict.toleratedAfter],
  };
}

export async function observeRemoval(
  world: World,
  clusterName: string,
  typed: string,
  force: boolean,
): Promise<RemovalFacts> {
  const { node, nodes, via } = await locate(world, world.cluster(clusterName), typed);
  const target = { ...targetOf(clusterName, node), via };
  const cluster = clusterOf(world, target);
  const { name } = target;
  if (isControlPlane(node) && !nodes.some((other) => other !== node && isControlPlane(other))) {
    throw new Refusal(`${name} is the last server of ${clusterName}. Add another one first.`);
  }
  const [method, view] = await Promise.all([findStopMethod(world, cluster, node), cluster.etcd.observe()]);
  const membership = membershipOf(clusterName, view, node, method);
  const known = cluster.machines.find((machine) => machine.node === name);

  const isReady = isTrue(node, 'Ready');
  const [replicas, drain, machines, health, localData] = await Promise.all([
    readReplicas(cluster.kube, name, isReady),
    method.kind === 'dead'
      ? undefined
      : observeDrain(cluster, name, {
          force,
          mayUseMaintenance: isReady,
          isForGood: true,
          isSilent: conditionOf(node, 'Ready')?.status === 'Unknown',
        }),
    listMachines(cluster.kube),
    readHealth(world, cluster, recently()),
    observeLocalData(world, cluster, node, method),
  ]);
  const started = startOf(node, cluster.program);
  const own = machines && machineOf(node, machines)?.metadata;
  const unpaired = mismatches(nodes, machines ?? [], Date.now());
  return {
    target,
    method,
    machine: known && {
      name: known.machine,
      bootIds: method.kind === 'dead' ? [node.status.nodeInfo.bootID ?? ''] : [],
      addresses: ipAddressesOf(node),
    },
    hasEtcd: view.members.length > 0,
    isEtcdNode: isEtcdNode(node),
    isFounder: isEtcdNode(node) && started !== undefined && !started.settings.server?.at(-1),
    dataDir: customDataDir(cluster.program, started?.settings),
    localData,
    membership,
    replicas: replicas && requireCopiesElsewhere(replicas, name, 'counts'),
    drain: drain && requireDrainable(drain),
    machines: machines && {
      own: own && { name: own.name, uid: own.uid },
      stale: unpaired.flatMap(({ stale, text }) =>
        stale ? { name: stale.metadata.name, uid: stale.metadata.uid, text } : [],
      ),
      mismatches: unpaired.map(({ text }) => text),
    },
    baseline: [...new Map(findingsIn(health).map((finding) => [finding.key, finding])).values()],
  };
}
