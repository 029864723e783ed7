import { type Block, bullets, listed, listedInFull } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { count } from '../../../src/common/format.ts';
import type { KubeApi } from '../../../src/kube/api.ts';
import { budgetsOver, listBudgets } from '../../../src/kube/drain/budgets.ts';
import {
  isFinished,
  losesLocalData,
  type SortedPods,
  sortPods,
  workloadOf,
} from '../../../src/kube/drain/filters.ts';
import { podsTiedByVolume } from '../../../src/kube/drain/local-volumes.ts';
import { podsWithoutRoom, takesPods } from '../../../src/kube/drain/scheduling.ts';
import {
  isLastAvailable,
  lastAvailableRefusal,
  maintenanceOf,
  whyNoMaintenance,
} from '../../../src/kube/harvester/nodes.ts';
import {
  listInstances,
  listVms,
  STRATEGY_LABEL,
  type VmName,
  vmOf,
  whyItCannotMigrate,
} from '../../../src/kube/kubevirt/vms.ts';
import { isInstanceManager } from '../../../src/kube/longhorn/volumes.ts';
import { listDaemonSets, listNodes, listPods } from '../../../src/kube/nodes.ts';
import { fullName, isTrue, type Node, type Pod } from '../../../src/kube/objects.ts';
import type { Loss } from '../../../src/runs/api/index.ts';
import { losses } from '../../../src/runs/api/index.ts';
import type { Cluster } from '../../world.ts';

export interface VmFate extends VmName {
  /** Of the VirtualMachine. Absent for a bare instance, which can't be stopped and started again. */
  uid?: string;
  fate: 'migrates' | 'shuts-down' | 'stays';
  reason?: string;
  restarts?: 'after-drain' | 'at-uncordon' | 'after-reboot';
}

export interface DrainOptions {
  /** Evict pods that nothing recreates, and shut down VMs that can't migrate. */
  force: boolean;
  mayUseMaintenance: boolean;
  /** The node comes back, so one that can't be cordoned may restart with its pods on it. */
  isForRestart?: boolean;
}

export interface DrainFacts {
  force: boolean;
  usesMaintenance: boolean;
  /** Why Harvester would refuse maintenance mode, which is then not asked for. */
  maintenanceRefusal?: string;
  /** Harvester's last available node: there is no cordon and no eviction, and only its VMs are shut down. */
  staysInPlace?: boolean;
  timeoutMs: number;
  /** Running pods that will be evicted, counted by workload. */
  moving: { workload: string; pods: number }[];
  losingData: string[];
  /** Pods that nothing will recreate: deleted with `force`, and refused without. */
  unmanaged: string[];
  tiedByVolume: string[];
  withoutRoom: string[];
  tightBudgets: string[];
  otherNodesAway: string[];
  vms: VmFate[];
}

const RESTARTS: Record<string, VmFate['restarts']> = {
  ShutdownAndRestartAfterEnable: 'after-drain',
  ShutdownAndRestartAfterDisable: 'at-uncordon',
};

const distinct = (names: string[]): string[] => [...new Set(names)].sort();
export const vmLabel = ({ namespace, name }: VmName): string => `${namespace}/${name}`;

/** What a drain would do to each VM that these pods run. */
export async function fatesOfVms(
  api: KubeApi,
  pods: Pod[],
  nodes: Node[],
  { force, mayUseMaintenance }: DrainOptions,
): Promise<VmFate[]> {
  if (!pods.some(vmOf)) return [];
  const [instances = [], vms] = await Promise.all([listInstances(api), listVms(api)]);
  const fates = pods.flatMap((pod): VmFate[] => {
    const name = isFinished(pod) ? undefined : vmOf(pod);
    const instance =
      name &&
      instances.find(
        (candidate) =>
          fullName(candidate) === vmLabel(name) && candidate.status.nodeName === pod.spec.nodeName,
      );
    if (!name || !instance) return [];
    const vm = vms.find((candidate) => fullName(candidate) === vmLabel(name));
    const strategy = vm?.metadata.labels[STRATEGY_LABEL] ?? '';
    const basics = { ...name, uid: vm?.metadata.uid };
    if (mayUseMaintenance && strategy.startsWith('Shutdown')) {
      return [
        {
          ...basics,
          fate: 'shuts-down',
          reason: `its strategy is ${strategy}`,
          restarts: RESTARTS[strategy],
        },
      ];
    }
    const reason = whyItCannotMigrate(instance, pod, nodes);
    return [{ ...basics, fate: !reason ? 'migrates' : force && vm ? 'shuts-down' : 'stays', reason }];
  });
  return fates.sort((a, b) => vmLabel(a).localeCompare(vmLabel(b)));
}

const isRunning = (pod: Pod): boolean => !isFinished(pod) && !pod.metadata.deletionTimestamp;
/** Launchers and instance managers always sit behind a budget, which their own controllers lift. */
const isOrdinary = (pod: Pod): boolean => isRunning(pod) && !vmOf(pod) && !isInstanceManager(pod);

/** Takes a node's pods as they are sorted without `force`. */
export function lossesAmong({ evict, refuse }: SortedPods): Pick<DrainFacts, 'losingData' | 'unmanaged'> {
  return {
    losingData: distinct(
      [...evict.filter(isOrdinary), ...refuse.map(({ pod }) => pod)].filter(losesLocalData).map(workloadOf),
    ),
    unmanaged: distinct(refuse.map(({ pod, reason }) => `${fullName(pod)} (${reason})`)),
  };
}

/** Pods outlast a reboot where they are. A VM would lose its power, and a bare instance would be gone. */
async function observeInPlace({ kube, config }: Cluster, pods: Pod[], nodes: Node[]): Promise<DrainFacts> {
  const vms = await fatesOfVms(kube, pods, nodes, { force: false, mayUseMaintenance: false });
  return {
    force: false,
    usesMaintenance: false,
    staysInPlace: true,
    timeoutMs: config.timeouts.drain,
    moving: [],
    losingData: [],
    unmanaged: vms
      .filter(({ uid }) => !uid)
      .map((vm) => `${vmLabel(vm)} (an instance with no VirtualMachine)`),
    tiedByVolume: [],
    withoutRoom: [],
    tightBudgets: [],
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
  const [nodes, allPods, daemonSets, budgets] = await Promise.all([
    listNodes(kube),
    listPods(kube),
    listDaemonSets(kube),
    listBudgets(kube),
  ]);
  const others = nodes.filter(({ metadata }) => metadata.name !== node);
  const here = allPods.filter(({ spec }) => spec.nodeName === node);
  const sorted = sortPods(here, { daemonSets, force: false });
  const [running, ordinary] = [sorted.evict.filter(isRunning), sorted.evict.filter(isOrdinary)];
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
  const [tied, vms] = await Promise.all([
    podsTiedByVolume(kube, ordinary, others),
    fatesOfVms(kube, running, nodes, { ...options, mayUseMaintenance: wantsMaintenance }),
  ]);
  const isMigrating = (pod: Pod): boolean =>
    vms.some(
      (vm) =>
        vm.fate === 'migrates' && vm.name === vmOf(pod)?.name && vm.namespace === pod.metadata.namespace,
    );
  const needingRoom = [...ordinary.filter((pod) => !tied.includes(pod)), ...running.filter(isMigrating)];
  const workloads = ordinary.map(workloadOf);
  return {
    force: options.force,
    usesMaintenance: wantsMaintenance && !maintenanceRefusal,
    maintenanceRefusal,
    timeoutMs: config.timeouts.drain,
    moving: distinct(workloads).map((workload) => ({
      workload,
      pods: workloads.filter((name) => name === workload).length,
    })),
    ...lossesAmong(sorted),
    tiedByVolume: distinct(tied.map(fullName)),
    withoutRoom: distinct(podsWithoutRoom(needingRoom, others, allPods).map(workloadOf)),
    tightBudgets: distinct(
      ordinary.flatMap((pod) =>
        budgetsOver(pod, budgets)
          .filter(({ status }) => status.disruptionsAllowed === 0)
          .map(fullName),
      ),
    ),
    otherNodesAway: others
      .filter((other) => !takesPods(other))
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

/** What a plan says will be down, beyond what the steps destroy. A confirmation is bound to it. */
export const drainConsequences = ({ tiedByVolume, staysInPlace }: DrainFacts): unknown =>
  staysInPlace ? 'every pod' : tiedByVolume;

export function podLosses(
  { losingData, unmanaged }: Pick<DrainFacts, 'losingData' | 'unmanaged'>,
  force: boolean,
): Loss[] {
  return [
    ...losses('Deleted for good', force ? unmanaged : []),
    ...losses('emptyDir data is lost', losingData),
  ];
}

const COMEBACKS = {
  'after-drain': 'starts again after the drain',
  'at-uncordon': 'starts again at the uncordon',
  'after-reboot': 'starts again after the reboot',
  never: 'stays off',
};

export function vmLosses(stopped: VmFate[]): Loss[] {
  return stopped.map((vm) => ({
    kind: 'These VMs will be shut down',
    name: `${vmLabel(vm)}: ${vm.reason}; it ${COMEBACKS[vm.restarts ?? 'never']}`,
    id: `${vmLabel(vm)} ${vm.uid}`,
  }));
}

function describeVms(vms: VmFate[]): Block[] {
  const withFate = (wanted: VmFate['fate'], detail: (vm: VmFate) => string): string[] =>
    vms.filter(({ fate }) => fate === wanted).map((vm) => vmLabel(vm) + detail(vm));

  return [
    ...listed(
      "⚠️ These VMs can't migrate, and will hold up the drain:",
      withFate('stays', ({ reason }) => `: ${reason}`),
    ),
    ...listed(
      'These VMs migrate live:',
      withFate('migrates', () => ''),
    ),
  ];
}

export function describeDrain(facts: DrainFacts): Block[] {
  const { moving, withoutRoom } = facts;
  if (facts.staysInPlace) return ['⚠️ Its pods stay on it, and are down until it is back.'];
  const total = moving.reduce((sum, { pods }) => sum + pods, 0);
  return [
    ...(facts.maintenanceRefusal
      ? [`Harvester would refuse maintenance mode (${facts.maintenanceRefusal}), so it is drained by hand.`]
      : []),
    ...describeVms(facts.vms),
    ...listed(
      "⚠️ These would be gone for good, so the drain won't start:",
      facts.force ? [] : facts.unmanaged,
      5,
    ),
    total === 0
      ? 'No pod has to move.'
      : `${count(total, 'pod')} will move${withoutRoom.length === 0 ? ', and the other nodes have room' : ''}:`,
    ...bullets(
      moving.map(({ workload, pods }) => (pods > 1 ? `${workload} ×${pods}` : workload)),
      5,
    ),
    ...listedInFull('⚠️ Tied to this node by a local volume, so down until it is back:', facts.tiedByVolume),
    ...listed('⚠️ No other node has room for:', withoutRoom),
    ...listed(
      '⚠️ These budgets allow no disruption now. An operator may switch over on the cordon; otherwise they block:',
      facts.tightBudgets,
    ),
    ...listed('⚠️ Other nodes are out already:', facts.otherNodesAway),
  ];
}
