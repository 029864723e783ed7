import { bullets } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { listBudgets } from '../../../src/kube/drain/budgets.ts';
import { isLive, type SortedPods, sortPods } from '../../../src/kube/drain/filters.ts';
import { readWorkEndedBy } from '../../../src/kube/drain/jobs.ts';
import {
  isLastAvailable,
  lastAvailableRefusal,
  maintenanceOf,
  whyNoMaintenance,
} from '../../../src/kube/harvester/nodes.ts';
import { vmOf } from '../../../src/kube/kubevirt/vms.ts';
import { listDaemonSets } from '../../../src/kube/nodes.ts';
import { isTrue, type Node, type Pod } from '../../../src/kube/objects.ts';
import { takesPods } from '../../../src/kube/scheduling/selectors.ts';
import { readClusterView } from '../../../src/kube/scheduling/view.ts';
import type { Cluster } from '../../world.ts';
import { isOrdinary, lossesAmong, type PodLosses } from './losses.ts';
import { type Moves, movesFrom, NO_MOVES } from './moves.ts';
import { fatesOfVms, type VmFate, type VmRules, vmLabel } from './vm-fates.ts';

export interface DrainOptions extends VmRules {
  /** The node comes back, so one that can't be cordoned may restart with its pods on it. */
  isForRestart?: boolean;
  /** Other nodes that go down together with it. */
  alsoLeaving?: string[];
}

export interface DrainFacts extends PodLosses, Moves {
  /** Evict pods that nothing recreates, and shut down VMs that can't migrate. */
  force: boolean;
  usesMaintenance: boolean;
  /** Why Harvester would refuse maintenance mode, which is then not asked for. */
  maintenanceRefusal?: string;
  /** Harvester's last available node: there is no cordon and no eviction, and only its VMs are shut down. */
  staysInPlace?: boolean;
  isForGood?: boolean;
  /** Its kubelet doesn't report, so an evicted pod never finishes terminating. */
  isSilent?: boolean;
  timeoutMs: number;
  otherNodesAway: string[];
  vms: VmFate[];
}

/** Pods outlast a reboot where they are. A VM would lose its power, and a bare instance would be gone. */
async function observeInPlace({ kube, config }: Cluster, pods: Pod[], nodes: Node[]): Promise<DrainFacts> {
  const vms = await fatesOfVms(kube, pods, nodes, { force: false, mayUseMaintenance: false });
  return {
    force: false,
    usesMaintenance: false,
    staysInPlace: true,
    timeoutMs: config.timeouts.drain,
    ...NO_MOVES,
    work: [],
    losingData: [],
    unmanaged: vms
      .filter(({ uid }) => !uid)
      .map((vm) => `${vmLabel(vm)} (an instance with no VirtualMachine)`),
    otherNodesAway: [],
    vms: vms
      .filter(({ uid }) => uid)
      .map((vm) => ({
        ...vm,
        fate: 'shuts-down',
        reason: 'no other node takes it',
        restarts: 'after-reboot',
      })),
  };
}

export async function observeDrain(
  cluster: Cluster,
  node: string,
  options: DrainOptions,
): Promise<DrainFacts> {
  const { kube, config } = cluster;
  const { force, isForGood, isSilent, alsoLeaving = [] } = options;
  const [view, daemonSets, budgets] = await Promise.all([
    readClusterView(kube),
    listDaemonSets(kube),
    listBudgets(kube),
  ]);
  const nodes = [...view.nodes];
  const leaving = [node, ...alsoLeaving.filter((name) => name !== node)];
  const sortedOn = (names: string[]): SortedPods =>
    sortPods(
      view.pods.filter(({ spec }) => names.includes(spec.nodeName ?? '')),
      { daemonSets, force: false },
    );
  const sorted = sortedOn([node]);
  const running = sorted.evict.filter(isLive);
  const harvesterNode =
    config.distribution === 'harvester' ? nodes.find(({ metadata }) => metadata.name === node) : undefined;
  if (harvesterNode && isLastAvailable(harvesterNode, nodes)) {
    if (!options.isForRestart) throw lastAvailableRefusal(node);
    return await observeInPlace(cluster, running, nodes);
  }
  const wantsMaintenance = options.mayUseMaintenance && harvesterNode !== undefined;
  // A request that stands already is for the maintenance step to withdraw.
  const maintenanceRefusal =
    wantsMaintenance && maintenanceOf(harvesterNode) === 'off'
      ? whyNoMaintenance(harvesterNode, nodes)
      : undefined;
  const ordinary = sortedOn(leaving).evict.filter(isOrdinary);
  const [work, vms] = await Promise.all([
    readWorkEndedBy(kube, isSilent ? [] : ordinary),
    fatesOfVms(kube, running, nodes, { ...options, mayUseMaintenance: wantsMaintenance }),
  ]);
  const isMigrating = (pod: Pod): boolean =>
    vms.some(
      (vm) =>
        vm.fate === 'migrates' && vm.name === vmOf(pod)?.name && vm.namespace === pod.metadata.namespace,
    );
  const recreated = [
    ...ordinary.filter((pod) => !work.some((task) => task.pod === pod)),
    ...running.filter(isMigrating),
  ];
  return {
    force,
    isForGood,
    isSilent,
    usesMaintenance: wantsMaintenance && !maintenanceRefusal,
    maintenanceRefusal,
    timeoutMs: config.timeouts.drain,
    ...movesFrom(node, { recreated, leaving }, view, budgets),
    ...lossesAmong(
      sorted,
      work.filter(({ pod }) => pod.spec.nodeName === node),
    ),
    otherNodesAway: nodes
      .filter((other) => other.metadata.name !== node && !takesPods(other))
      .map((other) => `${other.metadata.name} is ${isTrue(other, 'Ready') ? 'cordoned' : 'not Ready'}`),
    vms,
  };
}

export function requireDrainable(facts: DrainFacts): DrainFacts {
  if (facts.force || facts.unmanaged.length === 0) return facts;
  throw new Refusal('Nothing would recreate these pods:', {
    details: [...bullets(facts.unmanaged, 20), 'Move them yourself, or add force:true to delete them.'],
  });
}
