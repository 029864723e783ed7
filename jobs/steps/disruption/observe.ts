import { messageOf, Refusal, Unreachable } from '../../../src/common/errors.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import { findMachine, type Machine } from '../../../src/config/inventory.ts';
import { readBootId, readDatastore } from '../../../src/distros/distribution.ts';
import type { Verdict } from '../../../src/etcd/quorum.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import {
  cordonerOf,
  getNode,
  ipAddressesOf,
  isEtcdNode,
  isWitness,
  listDaemonSets,
  podsOn,
} from '../../../src/kube/nodes.ts';
import { type DaemonSet, isTrue, type Node, type Pod } from '../../../src/kube/objects.ts';
import type { ClosureDiff } from '../../../src/nix/closure.ts';
import { type MicrovmState, readMicrovm } from '../../../src/nix/microvm.ts';
import type { PlannedMachine } from '../../../src/runs/api/index.ts';
import type { Cluster, World } from '../../world.ts';
import { type DrainFacts, observeDrain } from '../drain/facts.ts';
import type { ClusterNode } from '../drain/node.ts';
import type { Subject } from '../gates/checks.ts';
import { failureBefore, type Gate, gatesFor } from '../gates/index.ts';
import { historyOf } from '../nix/deployments.ts';
import { type VersionChange, versionChangeOf } from '../nix/versions.ts';
import { whyUnmatched } from './node-match.ts';
import { type Evidence, isDown, restartVerdict, wouldRestoreQuorum } from './verdict.ts';

/** One look at a guest, from its host, from Kubernetes, from etcd and from inside. */
export interface Observation extends Evidence {
  machine: Machine;
  vm: MicrovmState;
  node?: Node;
  pods: Pod[];
  daemonSets: DaemonSet[];
  apiProblem?: string;
  /** As read over SSH. */
  bootId?: string;
}

/** What a restart's plan and steps are derived from. */
export interface MachineFacts {
  subject: Subject;
  identity: PlannedMachine;
  vm: MicrovmState;
  node?: ClusterNode & { wasCordoned: boolean; cordonedBy?: string; kubeletVersion?: string };
  memberId?: string;
  verdict?: Verdict;
  /** Absent when there will be no drain. */
  drain?: DrainFacts;
  /** It runs, and which Node it is can't be told, for this reason. */
  unmatched?: string;
  gates: Gate[];
  /** `/guest stop` left it cordoned, and that is lifted once it is well. */
  liftsCordon: boolean;
  /** Steps that can't run, and why. */
  skipped: string[];
  /** Of Kubernetes, if it comes back on another. */
  version?: VersionChange;
}

const GUEST_SSH_TIMEOUT_MS = 4 * SECOND;
/** No host can say that bare metal is off, so it is never taken to be. */
const ON_METAL: MicrovmState = {
  unit: 'active/running',
  isRunning: true,
  isStopped: false,
  hasJob: false,
  invocationId: '',
};

async function lookAtKubernetes(
  { kube }: Cluster,
  machine: Machine,
): Promise<Pick<Observation, 'node' | 'pods' | 'daemonSets' | 'apiProblem'>> {
  if (machine.role === 'none') return { pods: [], daemonSets: [] };
  try {
    const [node, pods, daemonSets] = await Promise.all([
      getNode(kube, machine.node),
      podsOn(kube, machine.node),
      listDaemonSets(kube),
    ]);
    return { node, pods, daemonSets };
  } catch (error) {
    // An API that refuses Slipway's login is not down, and is no reason to go without a drain.
    if (!(error instanceof Unreachable)) throw error;
    return { pods: [], daemonSets: [], apiProblem: messageOf(error) };
  }
}

/** With `assumed`, its host is not asked about it. */
export async function observeMachine(
  world: World,
  name: string,
  assumed?: MicrovmState,
): Promise<Observation> {
  const machine = findMachine(world.config, name);
  const cluster = world.cluster(machine.cluster);
  const inside = world.ssh(name);
  const ifItAnswers = <T>(wanted: boolean, read: () => Promise<T>): Promise<T | undefined> | undefined =>
    wanted ? withDeadline(read(), GUEST_SSH_TIMEOUT_MS, name).catch(() => undefined) : undefined;
  const isServer = machine.role === 'server';
  const hasLogin = isServer || !machine.isGuest || machine.address !== undefined;
  const [vm, kubernetes, etcd, datastore, bootId] = await Promise.all([
    assumed ?? (machine.isGuest ? readMicrovm(world.ssh(machine.host), name) : ON_METAL),
    lookAtKubernetes(cluster, machine),
    cluster.etcd.observe(),
    ifItAnswers(isServer, () => readDatastore(inside, cluster.program)),
    ifItAnswers(hasLogin, () => readBootId(inside)),
  ]);
  return {
    ...kubernetes,
    machine,
    vm,
    etcd,
    datastore,
    bootId,
    isEtcdNode: kubernetes.node !== undefined && isEtcdNode(kubernetes.node),
    isApiUp: kubernetes.apiProblem === undefined,
    configuredServers: cluster.machines.filter(({ role }) => role === 'server').length,
  };
}

function whyNoDrain(cluster: Cluster, { machine, vm, node, apiProblem }: Observation): string | undefined {
  if (apiProblem) return 'the API is down';
  if (!node) return `there is no Node ${machine.node}`;
  if (isDown(vm)) return 'the guest is down';
  if (!isTrue(node, 'Ready')) return 'the Node is not Ready, so its pods would never leave';
  return (machine.drain ?? cluster.config.drain) ? undefined : 'the config turns it off';
}

async function withBaseline(world: World, subject: Subject, gate: Gate, seen: Observation): Promise<Gate> {
  const needsCluster = gate.needsApi || gate.check.kind === 'member';
  const isClusterDown = gate.needsApi ? !seen.isApiUp : !seen.etcd.quorumProven;
  if (needsCluster && isClusterDown) {
    const failingBefore = gate.needsApi ? 'the API is down' : 'etcd has no proven quorum';
    return { ...gate, failingBefore, isBeyondRepair: !wouldRestoreQuorum(seen) };
  }
  // Stopped is not failing: a guest that is started must pass its own gates.
  if (gate.isOwn && seen.vm.isStopped && !seen.vm.unit.startsWith('failed')) return gate;
  // A crashed guest's Ready lingers for most of a minute.
  if (gate.isOwn && isDown(seen.vm)) return { ...gate, failingBefore: `${subject.name} is down` };
  return { ...gate, failingBefore: await failureBefore(world, subject, gate) };
}

/** `alsoLeaving` are the Nodes of its cluster that go down together with it. */
export async function factsFrom(
  world: World,
  seen: Observation,
  alsoLeaving?: string[],
): Promise<MachineFacts> {
  const { machine, vm, node, pods, daemonSets } = seen;
  if (vm.hasJob)
    throw new Refusal(`systemd on ${machine.host} is starting or stopping ${machine.name} right now.`);
  const cluster = world.cluster(machine.cluster);
  const subject: Subject = {
    cluster: machine.cluster,
    name: machine.name,
    host: machine.host,
    node: machine.node,
    isGuest: machine.isGuest,
  };
  const verdict = restartVerdict(seen);
  const member = memberOnNode(seen.etcd, machine.node);
  const unmatched = await whyUnmatched(world, seen);
  const noDrain = whyNoDrain(cluster, seen);
  const options = { force: false, mayUseMaintenance: !machine.isGuest, isForRestart: true, alsoLeaving };
  const drain = noDrain ? undefined : await observeDrain(cluster, machine.node, options);

  const hasMember =
    member !== undefined ||
    seen.datastore === 'etcd' ||
    (machine.role === 'server' && seen.etcd.members.length > 0);
  const all = gatesFor(cluster, machine, {
    hasMember,
    hasSsh: seen.bootId !== undefined,
    isWitness: node !== undefined && isWitness(node),
    daemonSets,
    pods: node && pods,
  });
  const canRun = (gate: Gate): boolean => !gate.needsApi || seen.isApiUp || machine.role === 'server';
  const stoppedBy = machine.isGuest ? (await historyOf(world, machine.name))?.stoppedBy : undefined;
  return {
    subject,
    liftsCordon: stoppedBy !== undefined && node !== undefined && stoppedBy === cordonerOf(node),
    identity: identityOf(seen),
    vm,
    node: node && {
      cluster: machine.cluster,
      name: machine.node,
      uid: node.metadata.uid,
      wasCordoned: node.spec.unschedulable,
      cordonedBy: cordonerOf(node),
      kubeletVersion: node.status.nodeInfo.kubeletVersion,
    },
    memberId: member?.id,
    unmatched,
    verdict,
    drain,
    gates: await Promise.all(all.filter(canRun).map((gate) => withBaseline(world, subject, gate, seen))),
    skipped: [
      ...(unmatched ? [`⚠️ Cordon and drain: ${unmatched}. An admin will be asked first`] : []),
      ...(noDrain && !unmatched && machine.role !== 'none' ? [`Cordon and drain: ${noDrain}`] : []),
      ...(drain?.staysInPlace ? ["Cordon and drain: Harvester won't cordon its last available node"] : []),
      ...(all.every(canRun) ? [] : ['The gates that ask Kubernetes: the API is down']),
    ],
  };
}

/** The first thing that is wrong with the guest itself, as far as can be seen. */
export function ownFailureOf({ gates }: MachineFacts): string | undefined {
  return gates.find(({ isOwn, failingBefore }) => isOwn && failingBefore)?.failingBefore;
}

export const isBroken = (facts: MachineFacts): boolean =>
  isDown(facts.vm) || ownFailureOf(facts) !== undefined;

/** `diff` is against the closure that it is about to run. */
export function withVersion<Facts extends MachineFacts>(
  world: World,
  facts: Facts,
  diff: Pick<ClosureDiff, 'versions'> | undefined,
  asServer?: boolean,
): Facts {
  const { subject, node, memberId } = facts;
  const seen = {
    kubeletVersion: node?.kubeletVersion,
    hasEtcd: memberId !== undefined,
    isRepair: isBroken(facts),
    asServer,
  };
  return { ...facts, version: diff && versionChangeOf(world, subject.name, diff, seen) };
}

export function identityOf({ machine, node, bootId }: Observation): PlannedMachine {
  const bootIds = [bootId, node?.status.nodeInfo.bootID].filter((id): id is string => Boolean(id));
  return { name: machine.name, bootIds, addresses: ipAddressesOf(node) };
}
