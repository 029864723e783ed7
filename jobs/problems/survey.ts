import { messageOf, Unreachable } from '../../src/common/errors.ts';
import { SECOND, withDeadline } from '../../src/common/time.ts';
import { allMachines, type Machine } from '../../src/config/inventory.ts';
import type { ClusterConfig } from '../../src/config/schema.ts';
import { readBootId } from '../../src/distros/distribution.ts';
import type { EtcdView } from '../../src/etcd/view.ts';
import { type Instance, listInstances, listVms, type Vm } from '../../src/kube/kubevirt/vms.ts';
import { type Longhorn, readLonghorn } from '../../src/kube/longhorn/volumes.ts';
import { listNodes, listPods } from '../../src/kube/nodes.ts';
import type { Node, Pod } from '../../src/kube/objects.ts';
import { type AnyWorkload, listAllWorkloads } from '../../src/kube/workloads.ts';
import { readMicrovm } from '../../src/nix/microvm.ts';
import { listUnits } from '../../src/nix/units.ts';
import type { Run } from '../../src/runs/api/index.ts';
import { type DiskUsage, readDiskUsage } from '../../src/ssh/disk-usage.ts';
import type { Deployments } from '../../src/state/deployments.ts';
import { withoutRemoved } from '../../src/state/removals.ts';
import { type Expiry, expiriesOf, readHoldings } from '../cluster/certs/expiry.ts';
import { isOnSqlite } from '../steps/etcd/observe.ts';
import { historyOf } from '../steps/nix/deployments.ts';
import type { Cluster, World } from '../world.ts';
import { whyAtRest } from './at-rest.ts';
import { readSchedules, type Scheduled } from './backups.ts';
import { findOldServers, type OldServer } from './old-servers.ts';

// One look at all that should run in a cluster, and at what does. No part's silence hides another.

const SSH_WITHIN_MS = 5 * SECOND;
const API_WITHIN_MS = 5 * SECOND;

export interface SurveyedMachine extends Pick<Machine, 'name' | 'node' | 'host' | 'role' | 'isGuest'> {
  /** A guest's unit. Absent if its host could not be asked. */
  unit?: 'running' | 'stopped' | 'failing' | 'changing' | 'not installed';
  history?: Deployments;
}

export interface SurveyedHost {
  name: string;
  state: 'answers' | 'silent' | 'refuses';
  /** Why it refuses. */
  refusal?: string;
}

export interface Survey {
  cluster: string;
  config: Pick<ClusterConfig, 'watch' | 'etcd'>;
  at: number;
  rest: Awaited<ReturnType<typeof whyAtRest>>;
  hosts: SurveyedHost[];
  /** Without those that were removed. */
  machines: SurveyedMachine[];
  /** Absent if the cluster has none, or the config no way to it. */
  etcd?: EtcdView;
  /** Each is absent if it could not be read. */
  nodes?: Node[];
  pods?: Pod[];
  workloads?: AnyWorkload[];
  vms?: { all: Vm[]; instances: Instance[] };
  longhorn?: Longhorn | null;
  schedules?: Scheduled[];
  /** Why the API turned Slipway away, if it did answer. */
  apiRefusal?: string;
  disks: (DiskUsage & { machine: string })[];
  certificates?: Expiry[];
  oldServers?: OldServer[];
  runs: Run[];
}

/** What changes slowly. */
export type Slow = Pick<Survey, 'disks' | 'certificates'>;

async function readUnits(
  world: World,
  host: string,
  guests: string[],
): Promise<Record<string, SurveyedMachine['unit']>> {
  const ssh = world.ssh(host);
  if (guests.length === 0) return await readBootId(ssh).then(() => ({}));
  const listed = await listUnits(ssh);
  const stateOf = async (guest: string): Promise<SurveyedMachine['unit']> => {
    const unit = listed.find(({ name }) => name === `microvm@${guest}.service`);
    if (unit?.isFailing) return 'failing';
    if (unit && !unit.isStopped) return 'running';
    const vm = await readMicrovm(ssh, guest);
    return !vm.current ? 'not installed' : vm.isStopped && !vm.hasJob ? 'stopped' : 'changing';
  };
  return Object.fromEntries(await Promise.all(guests.map(async (guest) => [guest, await stateOf(guest)])));
}

async function surveyHost(
  world: World,
  name: string,
  own: Machine[],
): Promise<{ host: SurveyedHost; machines: SurveyedMachine[] }> {
  const guests = own.flatMap((machine) => (machine.isGuest ? machine.name : []));
  const units = await withDeadline(readUnits(world, name, guests), SSH_WITHIN_MS, name).catch(
    (error: Error) => error,
  );
  const machines = own.map(async ({ name: machine, node, host, role, isGuest }) => ({
    ...{ name: machine, node, host, role, isGuest },
    unit: units instanceof Error ? undefined : units[machine],
    history: isGuest ? await historyOf(world, machine) : undefined,
  }));
  const host: SurveyedHost = !(units instanceof Error)
    ? { name, state: 'answers' }
    : units instanceof Unreachable
      ? { name, state: 'silent' }
      : { name, state: 'refuses', refusal: messageOf(units) };
  return { host, machines: await Promise.all(machines) };
}

async function machinesOf({ config }: World, cluster: string): Promise<Machine[]> {
  const own = allMachines(config).filter((machine) => machine.cluster === cluster);
  return await withoutRemoved(config, cluster, own);
}

async function surveyDisks(world: World, machines: Machine[]): Promise<Survey['disks']> {
  const withLogin = machines.filter(({ role, address }) => role === 'server' || address !== undefined);
  const names = [...new Set([...machines.map(({ host }) => host), ...withLogin.map(({ name }) => name)])];
  const read = async (machine: string): Promise<Survey['disks']> =>
    (await readDiskUsage(world.ssh(machine))).map((disk) => ({ ...disk, machine }));
  return (
    await Promise.all(names.map((name) => withDeadline(read(name), SSH_WITHIN_MS, name).catch(() => [])))
  ).flat();
}

async function surveyKubernetes(
  cluster: Cluster,
): Promise<Pick<Survey, 'nodes' | 'pods' | 'workloads' | 'vms' | 'longhorn' | 'schedules' | 'apiRefusal'>> {
  const { kube } = cluster;
  const nodes = await listNodes(kube, { timeoutMs: API_WITHIN_MS }).catch((error: Error) => error);
  if (nodes instanceof Error) return { apiRefusal: nodes instanceof Unreachable ? undefined : nodes.message };
  const readVms = async (): Promise<Survey['vms']> => {
    const instances = await listInstances(kube);
    return { all: instances ? await listVms(kube) : [], instances: instances ?? [] };
  };
  const orNothing = <T>(read: Promise<T>): Promise<T | undefined> => read.catch(() => undefined);
  const [pods, workloads, vms, longhorn, schedules] = await Promise.all([
    orNothing(listPods(kube)),
    orNothing(listAllWorkloads(kube)),
    orNothing(readVms()),
    orNothing(readLonghorn(kube).then((found) => found ?? null)),
    orNothing(readSchedules(cluster)),
  ]);
  return { nodes, pods, workloads, vms, longhorn, schedules };
}

async function surveyEtcd(world: World, cluster: Cluster): Promise<EtcdView | undefined> {
  if (!cluster.etcd.isConfigured) return undefined;
  const view = await cluster.etcd.observe();
  return view.members.length === 0 && (await isOnSqlite(world, cluster)) ? undefined : view;
}

async function surveySlow(
  world: World,
  cluster: string,
  machines: Machine[],
  known: Partial<Slow>,
): Promise<Slow> {
  const readExpiries = async (): Promise<Expiry[]> =>
    expiriesOf(world, cluster, await readHoldings(world, cluster));
  const [disks, certificates] = await Promise.all([
    known.disks ?? surveyDisks(world, machines),
    // Passed as undefined, they could not be read lately, and are not tried again yet.
    'certificates' in known ? known.certificates : readExpiries().catch(() => undefined),
  ]);
  return { disks, certificates };
}

/** For a caller that has no use for either. Each costs a command on every machine. */
export const WITHOUT_SLOW: Slow = { disks: [], certificates: [] };

/** A caller that looks often passes what it has read lately. */
export async function survey(world: World, name: string, known: Partial<Slow> = {}): Promise<Survey> {
  const cluster = world.cluster(name);
  const at = Date.now();
  const [machines, rest] = await Promise.all([machinesOf(world, name), whyAtRest(world, name)]);
  const hostNames = [...new Set(machines.map(({ host }) => host))];
  const [hosts, etcd, kubernetes, slow, oldServers] = await Promise.all([
    Promise.all(
      hostNames.map((host) =>
        surveyHost(
          world,
          host,
          machines.filter((one) => one.host === host),
        ),
      ),
    ),
    surveyEtcd(world, cluster),
    surveyKubernetes(cluster),
    surveySlow(world, name, machines, known),
    findOldServers(world, name),
  ]);
  const runs = await world.client.store.activeRuns();
  return {
    ...kubernetes,
    ...slow,
    ...{ cluster: name, config: cluster.config, at, rest, etcd, oldServers },
    hosts: hosts.map(({ host }) => host),
    machines: hosts.flatMap((one) => one.machines),
    runs: runs.filter(({ kind, scope }) => kind === 'change' && scope.clusters.includes(name)),
  };
}
