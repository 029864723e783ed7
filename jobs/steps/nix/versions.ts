import { Refusal, unlessSilent } from '../../../src/common/errors.ts';
import { findMachine } from '../../../src/config/inventory.ts';
import { minorOf, seriesOf, skewOf, type VersionStep } from '../../../src/distros/version-skew.ts';
import { isServer, listNodes } from '../../../src/kube/nodes.ts';
import type { ClosureDiff } from '../../../src/nix/closure.ts';
import { skipped } from '../../../src/runs/api/index.ts';
import { restoreEtcd } from '../../problems/buttons.ts';
import type { Step, World } from '../../world.ts';
import { takeSnapshot } from '../etcd/snapshot.ts';

// The version guard: whatever boots or activates another closure on a Node passes through here.

export interface VersionChange extends Omit<VersionStep, 'to'> {
  cluster: string;
  /** Absent if the closure doesn't tell. */
  to?: string;
  hasEtcd: boolean;
  /** The machine is seen to be broken, and no guard keeps it from going back. */
  isRepair: boolean;
}

export interface GuardOptions {
  /** Other machines come first, so the caller checks the versions of all of them, in order. */
  isAhead?: boolean;
  /** It is about to be promoted. */
  asServer?: boolean;
}

/** Nothing if the machine is no Node, or keeps its version. */
export function versionChangeOf(
  world: World,
  machine: string,
  { versions }: Pick<ClosureDiff, 'versions'>,
  seen: { kubeletVersion?: string; hasEtcd?: boolean; isRepair?: boolean; asServer?: boolean },
): VersionChange | undefined {
  const { cluster, node, role: configured } = findMachine(world.config, machine);
  const { program } = world.cluster(cluster);
  const { kubeletVersion, hasEtcd = false, isRepair = false, asServer } = seen;
  const role = asServer ? 'server' : configured;
  const from = asServer ? undefined : (versions.from[program] ?? kubeletVersion?.replace(/^v|\+.*/g, ''));
  const to = versions.to[program];
  if (role === 'none' || (to && to === from)) return undefined;
  return { cluster, node, role, from, to, hasEtcd, isRepair };
}

const minorsGained = ({ from = '', to = '' }: VersionChange): number => minorOf(to) - minorOf(from);

/** After that, its old release may not be able to read what it has written. */
export const isServerUpgrade = (change: VersionChange | undefined): change is VersionChange =>
  change?.role === 'server' && minorsGained(change) > 0;

export function versionWarnings(change: VersionChange | undefined): string[] {
  if (!change) return [];
  const { node, role, from = '', to, hasEtcd } = change;
  if (!to)
    return [`Slipway can't read the Kubernetes version of ${node}'s new release, so it is not checked.`];
  if (role === 'server' && minorsGained(change) < 0)
    return [
      `${node} is unwell, so it may go back to Kubernetes ${seriesOf(to)}. If it can't read the newer data, use /etcd restore.`,
    ];
  if (!isServerUpgrade(change)) return [];
  const wayBack = hasEtcd
    ? 'The way back is /etcd restore, with the snapshot that is taken before the first server changes.'
    : 'Slipway has no snapshot of a cluster without etcd, so back up its database first.';
  return [
    `A server that goes from Kubernetes ${seriesOf(from)} to ${seriesOf(to)} is not rolled back. If a gate fails, it stays cordoned, and you are asked. ${wayBack}`,
  ];
}

async function guardCluster(world: World, name: string, turns: VersionChange[][]): Promise<void> {
  const { kube, etcd, program } = world.cluster(name);
  const [nodes, view] = await Promise.all([
    unlessSilent(listNodes(kube)),
    turns.flat().some(({ role }) => role === 'server') ? etcd.observe() : undefined,
  ]);
  const standing = new Map(
    nodes?.map((node) => [
      node.metadata.name,
      { role: isServer(node) ? 'server' : 'agent', version: node.status.nodeInfo.kubeletVersion },
    ]),
  );
  for (const turn of turns) {
    for (const { node, role, to } of turn) if (to) standing.set(node, { role, version: to });
    for (const change of turn) {
      const { node, to, isRepair } = change;
      if (!to || (isRepair && minorsGained(change) < 0)) continue;
      const others = (role: string): Record<string, string> =>
        Object.fromEntries(
          [...standing].flatMap(([other, one]) =>
            other !== node && one.role === role ? [[other, one.version]] : [],
          ),
        );
      const skew = skewOf(
        { ...change, to },
        {
          program,
          servers: others('server'),
          agents: others('agent'),
          etcd: view?.members.flatMap(({ status }) => status?.version ?? []) ?? [],
        },
      );
      if (skew)
        throw new Refusal(skew.reason, {
          details: [skew.remedy, ...(skew.rule === 'goes-back' ? [restoreEtcd(name)] : [])],
        });
      if (!nodes && minorsGained(change) > 0)
        throw new Refusal(
          `${node} would go up to Kubernetes ${seriesOf(to)}, and with the API down, the other Nodes' versions can't be checked.`,
        );
    }
  }
}

/** Refuses an unsupported step. Each turn's changes happen together, and the turns one after the other. */
export async function guardVersions(world: World, turns: (VersionChange | undefined)[][]): Promise<void> {
  const known = turns.map((turn) =>
    turn.filter((change): change is VersionChange => change?.to !== undefined),
  );
  for (const cluster of new Set(known.flat().map((change) => change.cluster)))
    await guardCluster(
      world,
      cluster,
      known.map((turn) => turn.filter((change) => change.cluster === cluster)),
    );
}

/** Once a server runs the new minor, a snapshot is no way back any more. */
export function snapshotBefore({ cluster, to = '' }: VersionChange): Step[] {
  const guard: Step['guard'] = async ({ world }) => {
    const servers = (await listNodes(world.cluster(cluster).kube)).filter(isServer);
    return servers.some(({ status }) => minorOf(status.nodeInfo.kubeletVersion) >= minorOf(to))
      ? skipped()
      : undefined;
  };
  return takeSnapshot(cluster).map((step) => ({ ...step, guard }));
}
