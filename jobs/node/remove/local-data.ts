import { basename } from 'node:path/posix';
import { type Block, listed } from '../../../src/common/blocks.ts';
import { printable } from '../../../src/common/format.ts';
import {
  type Entry,
  erasedFolders,
  isRuntimeState,
  locateData,
  readEntries,
  type Whereabouts,
} from '../../../src/distros/data-folder.ts';
import { dataDir, type Program } from '../../../src/distros/distribution.ts';
import { customDataDir, startOf } from '../../../src/distros/flags.ts';
import type { KubeApi } from '../../../src/kube/api.ts';
import type { Finding } from '../../../src/kube/health.ts';
import { listHostPaths, listNodeVolumes, type NodeVolume } from '../../../src/kube/node-volumes.ts';
import { listNodes, listPods } from '../../../src/kube/nodes.ts';
import { fullName, type Node } from '../../../src/kube/objects.ts';
import type { Loss, Memo } from '../../../src/runs/api/index.ts';
import type { Cluster, World } from '../../world.ts';
import type { StopMethod } from './access.ts';

/** Data that lives only on the departing node. */
export interface Item {
  name: string;
  id: string;
  /** Its real path, if the machine was looked at. */
  path?: string;
  isErased: boolean;
  /** A claim that stays bound to it, so that its pods can start nowhere. */
  claim?: string;
}

export interface LocalData {
  items: Item[];
  /** Kept from before the drain, which takes these pods away. */
  hostPaths: { pod: string; path: string }[];
  /** What the uninstaller deletes. None if there is no uninstall. */
  erasedFolders: string[];
}

/** As of the typed confirmation, and then as found after the uninstall. */
export const localDataMemo: Memo<LocalData> = { key: 'local-data' };

function nameOfVolume({ name, claim, path }: NodeVolume): string {
  if (claim) return `the volume of ${claim}`;
  return `the unclaimed volume ${name}${path ? `, in ${path}` : ''}`;
}

function nameOfEntry({ kind, path }: Entry): string {
  if (kind === 'snapshot') return `the etcd snapshot ${basename(path)}`;
  return kind === 'volume' ? `${path}, of no volume` : path;
}

export async function observeLocalData(
  world: World,
  { kube, program }: Cluster,
  node: Node,
  method: StopMethod,
  earlier?: LocalData,
): Promise<LocalData> {
  const { name } = node.metadata;
  const others = (await listNodes(kube)).filter(({ metadata }) => metadata.name !== name);
  const [volumes, hostPaths] = await Promise.all([
    listNodeVolumes(kube, node, others),
    earlier?.hostPaths ?? listHostPaths(kube, name),
  ]);
  const seen = await lookAtMachine(world, program, node, method, [...volumes, ...hostPaths]);
  const placeOf = (path = ''): Whereabouts | undefined => seen?.places.get(path);
  const item = (id: string, label: string, path: string | undefined): Item => {
    const place = placeOf(path);
    const isErased =
      method.kind === 'uninstall' &&
      place !== undefined &&
      (place.isWithin || isRuntimeState(program, place.realPath));
    return { id, name: printable(label), path: place?.realPath, isErased };
  };
  const inUse = [
    ...volumes.flatMap((volume): Item[] => {
      const found = item(volume.uid, nameOfVolume(volume), volume.path);
      if (volume.isPinned) return [{ ...found, claim: volume.claim }];
      if (!seen) return [{ ...found, name: `${found.name}, if it was used there` }];
      return placeOf(volume.path)?.hasData ? [found] : [];
    }),
    ...hostPaths.map(({ pod, path }) => item(path, `${path}, which ${pod} writes to`, path)),
  ];
  const rest = (seen?.entries ?? [])
    .filter(({ path }) => placeOf(path)?.hasData)
    .map((entry) => item(entry.path, nameOfEntry(entry), entry.path))
    .filter(({ path }) => !inUse.some((used) => used.path === path));
  return {
    items: [...new Map([...inUse, ...rest].map((found) => [found.id, found])).values()],
    hostPaths,
    erasedFolders: seen?.erased ?? [],
  };
}

/** Nothing if it is dead, or a guest that Slipway can't log in to: none of their data is deleted. */
async function lookAtMachine(
  world: World,
  program: Program,
  node: Node,
  method: StopMethod,
  volumes: { path?: string }[],
): Promise<{ entries: Entry[]; erased: string[]; places: Map<string, Whereabouts> } | undefined> {
  if (method.kind === 'dead' || (method.kind === 'microvm' && !method.answersOnSsh)) return undefined;
  const machine = world.ssh(method.kind === 'microvm' ? method.guest : method.machine);
  const custom = customDataDir(program, startOf(node, program)?.settings);
  const isUninstalled = method.kind === 'uninstall';
  const erased = isUninstalled ? erasedFolders(machine, program, custom !== undefined) : [];
  const entries = (await readEntries(machine, custom ?? dataDir(machine, program))).filter(
    ({ kind }) => isUninstalled || kind !== 'other',
  );
  const paths = [...volumes, ...entries].flatMap(({ path }) => path ?? []);
  return { entries, erased, places: await locateData(machine, paths, erased) };
}

/** A pod that is tied to the node by its claim stays Pending however long the window is. The plan has said so. */
export async function withoutTiedPods(
  kube: KubeApi,
  findings: Finding[],
  { items }: LocalData,
): Promise<Finding[]> {
  const claims = items.flatMap(({ claim }) => claim ?? []);
  if (findings.length === 0 || claims.length === 0) return findings;
  // If the API doesn't answer, the health check has reported that.
  const tied = (await listPods(kube).catch(() => []))
    .filter(({ metadata, spec }) =>
      spec.volumes.some(({ persistentVolumeClaim: claim }) =>
        claims.includes(`${metadata.namespace}/${claim?.claimName}`),
      ),
    )
    .map(fullName);
  return findings.filter(({ pod = '' }) => !tied.includes(pod));
}

const erasedKind = (program: Program): string => `This data is deleted with ${program}`;
const strandedKind = (node: string): string => `This data stays on ${node}, out of the cluster's reach`;

export function erasedLosses({ items, erasedFolders: folders }: LocalData, program: Program): Loss[] {
  if (folders.length === 0) return [];
  const named = items.filter(({ isErased }) => isErased);
  const all = `${named.length > 0 ? 'all else' : 'everything'} in ${folders.join(' and ')}, and the kubelet's state`;
  return [...named, { name: all, id: 'folders' }].map(({ name, id }) => ({
    kind: erasedKind(program),
    name,
    id,
  }));
}

export function strandedLosses({ items }: LocalData, node: string): Loss[] {
  return items
    .filter(({ isErased }) => !isErased)
    .map(({ name, id }) => ({ kind: strandedKind(node), name, id }));
}

/** What the steps still to come have declared, with this data in place of the plan's. */
export function withLocalData(declared: Loss[], data: LocalData, node: string, program: Program): Loss[] {
  const willUninstall = declared.some(({ kind }) => kind === erasedKind(program));
  return [
    ...(willUninstall ? erasedLosses(data, program) : []),
    ...strandedLosses(data, node),
    ...declared.filter(({ kind }) => kind !== erasedKind(program) && kind !== strandedKind(node)),
  ];
}

/** An uninstaller can skip its work, or stop halfway, so only a look tells what it has deleted. */
export async function afterUninstall(world: World, machine: string, data: LocalData): Promise<LocalData> {
  const paths = [...data.items.flatMap(({ path }) => path ?? []), ...data.erasedFolders];
  const left = await locateData(world.ssh(machine), paths);
  const isGone = (path = ''): boolean => left.get(path)?.hasData === false;
  return {
    ...data,
    items: data.items.map((item) => ({ ...item, isErased: item.isErased && isGone(item.path) })),
    erasedFolders: data.erasedFolders.filter((folder) => isGone(folder)),
  };
}

const MOST_LISTED = 10;

export function describeOutcome(
  { items, erasedFolders: folders }: LocalData,
  node: string,
  method: StopMethod,
): Block[] {
  const names = (erased: boolean): string[] =>
    items.filter(({ isErased }) => isErased === erased).map(({ name }) => name);
  const deleted = [...names(true), ...(folders.length > 0 ? [folders.join(' and ')] : [])];
  return [
    ...listed('The uninstaller deleted:', deleted, MOST_LISTED),
    method.kind === 'uninstall' ? 'The rest of its disks was not wiped.' : 'Its disks were not wiped.',
    ...listed(`Still on ${node}:`, names(false), MOST_LISTED),
    ...listed(
      '⚠️ No pod can use these claims until they are deleted and made again:',
      items.flatMap(({ claim }) => claim ?? []),
      MOST_LISTED,
    ),
  ];
}
