import { type Block, bullets, listed, listedInFull } from '../../../src/common/blocks.ts';
import { Refusal, raise } from '../../../src/common/errors.ts';
import { formatDuration } from '../../../src/common/format.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { type ClosureDiff, describePaths } from '../../../src/nix/closure.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import {
  dryActivate,
  readChangedInhibitors,
  readCurrentSystem,
  readSystemProfile,
} from '../../../src/nix/nixos.ts';
import { readFailingUnits, readRunningGuests } from '../../../src/nix/units.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import type { SshClient } from '../../../src/ssh/client.ts';
import type { Context, RunContext, World } from '../../world.ts';
import type { HostFacts } from '../disruption/host.ts';
import { observeHost, planOnHost } from '../disruption/host.ts';
import { factsFrom, type MachineFacts, observeMachine, withVersion } from '../disruption/observe.ts';
import { describeUnlisted, observeUnlisted, type UnlistedGuest } from '../disruption/unlisted.ts';
import { checkComebacks } from '../reboot/host.ts';
import { buildSystem, describeCommit, type SystemBuild } from './build.ts';
import { copyRunner } from './copy.ts';
import { diffAgainst } from './replace-runner.ts';
import { downgradeIn, observeBoot } from './runner-warnings.ts';
import {
  type GuardOptions,
  guardVersions,
  isServerUpgrade,
  versionChangeOf,
  versionWarnings,
} from './versions.ts';

/** What activating a new system would do to a machine and its guests. */
export interface Activation extends HostFacts {
  build: SystemBuild;
  oldSystem: string;
  /** The system profile: what the machine would boot until the new system is kept. */
  profile?: string;
  diff: ClosureDiff;
  /** Each installed guest's `current` now and after the activation, whether or not the config names it. */
  guests: Record<string, { booted?: string; before: string; after: string }>;
  repointed: string[];
  comingBack: string[];
  /** Guests that run on through it. They are gated, but not drained. */
  bystanders: MachineFacts[];
  unlisted: UnlistedGuest[];
  failingUnits: string[];
  /** Of a downgrade, a new minor version, or a runner that has failed before. */
  warnings: string[];
}

export async function requireNixos(host: SshClient): Promise<string> {
  return (
    (await readCurrentSystem(host)) ??
    raise(new Refusal(`${host.name} is not NixOS: it has no ${host.paths.currentSystem}.`))
  );
}

async function observeBystander(world: World, guest: string): Promise<MachineFacts> {
  return { ...(await factsFrom(world, await observeMachine(world, guest))), drain: undefined };
}

/** Nothing if the machine runs that very system, and boots it too. */
export async function observeActivation(
  context: Context,
  name: string,
  build: SystemBuild,
  { isAhead, asServer }: GuardOptions = {},
): Promise<Activation | null> {
  const { world } = context;
  const host = world.ssh(name);
  const [oldSystem, profile, inhibitors] = await Promise.all([
    requireNixos(host),
    readSystemProfile(host),
    readChangedInhibitors(host, build.toplevel),
  ]);
  if (oldSystem === build.toplevel && profile === oldSystem) return null;
  if (inhibitors.length > 0)
    throw new Refusal(
      `${name} can take that system only by a reboot. Switch it to the other changes first.`,
      {
        details: listedInFull('These switch inhibitors change:', inhibitors),
      },
    );

  const { machines: onHost } = findPhysical(world.config, name);
  const listedGuests = onHost.filter(({ isGuest }) => isGuest).map(({ name }) => name);
  const [{ restarts, stops, goDown }, running, failingUnits] = await Promise.all([
    dryActivate(host, build.toplevel),
    readRunningGuests(host),
    readFailingUnits(host),
  ]);
  const listedAndRunning = listedGuests.filter((guest) => running.includes(guest));
  const stopping = listedAndRunning.filter((guest) => stops.includes(guest));
  if (stopping.length > 0)
    throw new Refusal(
      `The activation would stop ${stopping.join(', ')} for good. Use /node remove or /guest stop first.`,
    );

  const restarting = listedAndRunning.filter((guest) => goDown.includes(guest));
  const comingBack = listedGuests.filter(
    (guest) => !running.includes(guest) && build.autostart.includes(guest),
  );
  await checkComebacks(context, name, comingBack);
  const unlisted = await observeUnlisted(world, name, {
    running,
    goDown,
    areStarted: [...restarts, ...build.autostart],
  });
  const guests = await Promise.all(
    [...new Set([...listedGuests, ...Object.keys(build.bakedRunners)])].map(async (guest) => ({
      guest,
      vm: await readMicrovm(host, guest),
    })),
  );
  const installed = guests.flatMap(({ guest, vm: { booted, current } }) =>
    current
      ? [[guest, { booted, before: current, after: build.bakedRunners[guest] ?? current }] as const]
      : [],
  );
  const itself = onHost.filter(({ isGuest }) => !isGuest).map(({ name }) => name);
  const [facts, bystanders, diff] = await Promise.all([
    observeHost(world, name, [...restarting, ...itself, ...comingBack]),
    Promise.all(
      listedAndRunning
        .filter((guest) => !goDown.includes(guest))
        .map((guest) => observeBystander(world, guest)),
    ),
    diffAgainst(world, name, oldSystem, { runner: build.toplevel, verb: 'Restart' }),
  ]);
  const { commit } = build.flake;
  const boots = await Promise.all(
    onHost.map(async (machine): Promise<{ name: string; warnings: string[]; diff?: ClosureDiff }> => {
      if (!machine.isGuest) return { name, warnings: [], diff };
      const vm = guests.find((one) => one.guest === machine.name)?.vm;
      const to = build.bakedRunners[machine.name] ?? vm?.current;
      const isUntouched = to === vm?.current && ![...restarting, ...comingBack].includes(machine.name);
      const seen = isUntouched
        ? { warnings: [] }
        : await observeBoot(world, machine, { from: vm?.booted ?? vm?.current, to, commit });
      return { ...seen, name: machine.name };
    }),
  );
  const diffOf = (machine: string): ClosureDiff | undefined =>
    boots.find((one) => one.name === machine)?.diff;
  const machines = facts.machines.map((one) =>
    withVersion(world, one, diffOf(one.subject.name), asServer && !one.subject.isGuest),
  );
  // A guest that is only re-pointed boots its new runner at any crash, when no guard is asked.
  const later = boots.flatMap((one) =>
    one.diff && !machines.some(({ subject }) => subject.name === one.name)
      ? (versionChangeOf(world, one.name, one.diff, {}) ?? [])
      : [],
  );
  if (!isAhead) await guardVersions(world, [machines.map(({ version }) => version), later]);
  const unwatched = isAhead ? undefined : later.find(isServerUpgrade);
  if (unwatched)
    throw new Refusal(
      `${unwatched.node} would go up to Kubernetes ${unwatched.to} at its next restart, with no snapshot and no gates.`,
      { details: [`Deploy it first, and then switch ${name}.`] },
    );
  const warnings = [
    ...(await downgradeIn(world, { machine: name, cluster: build.cluster, from: oldSystem, diff, commit })),
    ...boots.flatMap((one) => one.warnings),
    ...machines.flatMap(({ version }) => versionWarnings(version)),
  ];
  return {
    ...facts,
    machines,
    warnings: [...new Set(warnings)],
    build,
    oldSystem,
    profile,
    diff,
    guests: Object.fromEntries(installed),
    repointed: installed
      .filter(([guest, { before, after }]) => before !== after && !restarting.includes(guest))
      .map(([guest]) => guest)
      .filter((guest) => !unlisted.some(({ name }) => name === guest)),
    comingBack,
    bystanders,
    unlisted,
    failingUnits,
  };
}

export function describeSystemChange(
  from: string,
  { flake, toplevel }: SystemBuild,
  diff: ClosureDiff,
): Block[] {
  return [describeCommit(flake), ...bullets(diff.changes, 4), describePaths(toplevel, { from, diff })];
}

export function planActivation(facts: Activation, revertAfterMs: number): Plan {
  const { host, build, oldSystem, profile, guests, machines, repointed, comingBack, bystanders, unlisted } =
    facts;
  const move = (guest: string, from = guests[guest]?.before): string => {
    const to = guests[guest]?.after;
    return from && to && from !== to ? `${guest}, on a new runner` : `${guest}, on the runner that it has`;
  };
  return planOnHost(facts, {
    blocks: [
      { heading: `Switch ${host}?` },
      ...describeSystemChange(oldSystem, build, facts.diff),
      ...(profile && profile !== oldSystem
        ? [`⚠️ ${host} is set to boot a system that it does not run. This switch replaces that.`]
        : []),
      ...listedInFull(
        'Restarts, together:',
        machines
          .filter(({ subject, vm }) => subject.isGuest && !vm.isStopped)
          .map(({ subject, vm }) => move(subject.name, vm.booted)),
      ),
      ...listed(
        'Re-points, for their next restart:',
        repointed.map((guest) => move(guest)),
        8,
      ),
      ...listedInFull('⚠️ Brings back:', comingBack),
      ...unlisted.map((guest) => `⚠️ ${describeUnlisted(guest)}`),
      ...(bystanders.length > 0
        ? [`Gated, with no restart: ${bystanders.map(({ subject }) => subject.name).join(', ')}`]
        : []),
      ...listed('Units that are failing already, so no cause for a revert:', facts.failingUnits),
      `A failed gate reverts ${host}. It also reverts by itself if it hears nothing from Slipway for ${formatDuration(revertAfterMs)}.`,
    ],
    warnings: facts.warnings,
    label: 'Confirm switch',
    boundTo: {
      systems: [oldSystem, profile, build.toplevel],
      commit: build.flake.commit,
      guests,
      comingBack,
      unlisted,
    },
    alsoGated: bystanders,
  });
}

/**
 * Only the machine can say what an activation would restart, and only from its own store. Like a build, the copy
 * changes nothing that runs. But asking does run the new system's code, so the engine refuses even that on a
 * read-only or frozen cluster.
 */
export async function copySystem(
  run: RunContext,
  host: string,
  build: SystemBuild,
  id = 'copy',
): Promise<void> {
  await run.phase({
    id,
    observe: async () => null,
    touches: () => [{ machine: host }],
    steps: () => [{ ...copyRunner({ cluster: build.cluster, host }, build.toplevel), effect: 'read' }],
  });
}

export async function stageSystem(
  run: RunContext,
  cluster: string,
  host: string,
  pinned: PinnedFlake,
): Promise<SystemBuild> {
  const build = await buildSystem(run, cluster, findPhysical(run.world.config, host), pinned);
  await copySystem(run, host, build);
  return build;
}
