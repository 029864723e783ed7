import { listed, listedInFull } from '../../../src/common/blocks.ts';
import { Refusal, raise } from '../../../src/common/errors.ts';
import { formatDuration } from '../../../src/common/format.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { type ClosureDiff, describeSizeChange, shortPath } from '../../../src/nix/closure.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { dryActivate, readCurrentSystem } from '../../../src/nix/nixos.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import type { Context, RunContext } from '../../world.ts';
import type { HostFacts } from '../disruption/host.ts';
import { observeHost, planOnHost } from '../disruption/host.ts';
import { checkComebacks } from '../reboot/host.ts';
import { buildSystem, describeCommit, type SystemBuild } from './build.ts';
import { copyRunner } from './copy.ts';
import { diffAgainst } from './replace-runner.ts';

/** What activating a new system would do to a machine and its guests. */
export interface Activation extends HostFacts {
  build: SystemBuild;
  oldSystem: string;
  diff: ClosureDiff;
  /** Each installed guest's `current` now, and after the activation. */
  guests: Record<string, { before: string; after: string }>;
  repointed: string[];
  comingBack: string[];
}

/** Nothing if the machine runs that very system. */
export async function observeActivation(
  context: Context,
  name: string,
  build: SystemBuild,
): Promise<Activation | null> {
  const { world } = context;
  const host = world.ssh(name);
  const oldSystem =
    (await readCurrentSystem(host)) ??
    raise(new Refusal(`${name} is not NixOS: it has no ${host.paths.currentSystem}.`));
  if (oldSystem === build.toplevel) return null;

  const { machines: onHost } = findPhysical(world.config, name);
  const { restarts, stops } = await dryActivate(host, build.toplevel);
  const guests = await Promise.all(
    onHost
      .filter(({ isGuest }) => isGuest)
      .map(async ({ name: guest }) => ({ guest, vm: await readMicrovm(host, guest) })),
  );
  const running = guests.filter(({ vm }) => !vm.isStopped).map(({ guest }) => guest);
  const among = (units: string[]): string[] =>
    running.filter((guest) => units.includes(`microvm@${guest}.service`));
  if (among(stops).length > 0)
    throw new Refusal(
      `The activation would stop ${among(stops).join(', ')} for good. Use /node remove or /guest stop first.`,
    );

  const restarting = among(restarts);
  const comingBack = guests
    .filter(({ guest, vm }) => vm.isStopped && build.autostart.includes(guest))
    .map(({ guest }) => guest);
  await checkComebacks(context, name, comingBack);
  const installed = guests.flatMap(({ guest, vm: { current } }) =>
    current ? [[guest, { before: current, after: build.bakedRunners[guest] ?? current }] as const] : [],
  );
  const itself = onHost.filter(({ isGuest }) => !isGuest).map(({ name }) => name);
  return {
    ...(await observeHost(world, name, [...restarting, ...itself])),
    build,
    oldSystem,
    diff: await diffAgainst(world, name, oldSystem, { runner: build.toplevel, verb: 'Restart' }),
    guests: Object.fromEntries(installed),
    repointed: installed
      .filter(([guest, { before, after }]) => before !== after && !restarting.includes(guest))
      .map(([guest]) => guest),
    comingBack,
  };
}

export function planActivation(facts: Activation, revertAfterMs: number): Plan {
  const { host, build, diff, guests, machines, repointed, comingBack } = facts;
  const move = (guest: string, from = guests[guest]?.before): string => {
    const to = guests[guest]?.after;
    return from && to && from !== to
      ? `${guest}: ${shortPath(from)} → ${shortPath(to)}`
      : `${guest}, on the runner that it has`;
  };
  return planOnHost(facts, {
    blocks: [
      { heading: `Switch ${host}?` },
      describeCommit(build.flake),
      ...listed(
        `${shortPath(facts.oldSystem)} → ${shortPath(build.toplevel)}, ${describeSizeChange(diff)}`,
        diff.changes,
        4,
      ),
      ...listedInFull(
        'Restarts, together:',
        machines
          .filter(({ subject }) => subject.isGuest)
          .map(({ subject, vm }) => move(subject.name, vm.booted)),
      ),
      ...listed(
        'Re-points, for their next restart:',
        repointed.map((guest) => move(guest)),
        8,
      ),
      ...listedInFull('⚠️ Brings back:', comingBack),
      `${host} reverts by itself after ${formatDuration(revertAfterMs)}, unless Slipway reconnects and the gates pass.`,
    ],
    label: 'Confirm switch',
    boundTo: { systems: [facts.oldSystem, build.toplevel], commit: build.flake.commit, guests, comingBack },
  });
}

/**
 * Only the machine can say what an activation would restart, and only from its own store. Like a build, the copy
 * changes nothing that runs. But asking does run the new system's code, so the engine refuses even that on a
 * read-only or frozen cluster.
 */
export async function stageSystem(
  run: RunContext,
  cluster: string,
  host: string,
  pinned: PinnedFlake,
): Promise<SystemBuild> {
  const build = await buildSystem(run, cluster, findPhysical(run.world.config, host), pinned);
  await run.phase({
    id: 'copy',
    observe: async () => null,
    touches: () => [{ machine: host }],
    steps: () => [{ ...copyRunner({ cluster, host }, build.toplevel), effect: 'read' }],
  });
  return build;
}
