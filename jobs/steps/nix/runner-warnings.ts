import { firstFew } from '../../../src/common/format.ts';
import { type Closure, type ClosureDiff, diffClosures } from '../../../src/nix/closure.ts';
import { isAncestor } from '../../../src/nix/flake.ts';
import type { World } from '../../world.ts';
import { flakeOf } from './build.ts';
import { historyOf } from './deployments.ts';

// What any plan must say of a runner or a system that it would boot.

export async function failedBefore(
  world: World,
  guest: string,
  runner: string | undefined,
): Promise<string[]> {
  const failure = (await historyOf(world, guest))?.failed?.find((one) => one.runner === runner);
  if (!failure) return [];
  const day = new Date(failure.at).toISOString().slice(0, 10);
  return [`This release of ${guest} has failed before, on ${day}: ${failure.reason}.`];
}

interface Change {
  machine: string;
  cluster: string;
  /** What it runs now. */
  from?: string;
  diff?: ClosureDiff;
  /** Of what it is to run. */
  commit?: string;
}

/** By a package's version, or else by the flake's history. */
export async function downgradeIn(
  world: World,
  { machine, cluster, from, diff, commit }: Change,
): Promise<string[]> {
  if (!diff) return [];
  if (diff.downgrades.length > 0) return [`A downgrade of ${machine}: ${firstFew(diff.downgrades, 3)}.`];
  const running = (await historyOf(world, machine))?.runners.find(({ runner }) => runner === from)?.commit;
  const isOlder =
    commit && running && (await isAncestor(flakeOf(world, cluster), world.config.stateDir, commit, running));
  return isOlder
    ? [
        `A downgrade of ${machine}: ${commit.slice(0, 7)} is older than ${running.slice(0, 7)}, which it runs.`,
      ]
    : [];
}

/** For a machine whose host chooses what it boots. Both closures are in that host's store. */
export async function observeBoot(
  world: World,
  { name, host, cluster }: Record<'name' | 'host' | 'cluster', string>,
  { from, to, commit }: { from?: string; to?: string; commit?: string },
): Promise<{ warnings: string[]; diff?: ClosureDiff }> {
  // The runner that a stopped guest had may have been collected.
  const closureOf = (runner: string | undefined): Promise<Closure> =>
    runner ? world.nix.closure(runner, world.ssh(host)).catch(() => []) : Promise.resolve([]);
  const diff =
    to && from !== to ? diffClosures(...(await Promise.all([closureOf(from), closureOf(to)]))) : undefined;
  return {
    diff,
    warnings: [
      ...(await failedBefore(world, name, to)),
      ...(await downgradeIn(world, { machine: name, cluster, from, diff, commit })),
    ],
  };
}
