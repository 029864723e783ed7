import { type Block, listedInFull } from '../../../src/common/blocks.ts';
import { Failure, Refusal } from '../../../src/common/errors.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import { readAutostart, readBakedRunner, readMicrovm } from '../../../src/nix/microvm.ts';
import {
  type GuestsAtBoot,
  readCurrentSystem,
  readGuestsAtBoot,
  readSystemProfile,
  reboot,
} from '../../../src/nix/nixos.ts';
import { readRunningGuests } from '../../../src/nix/units.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { done, retry, skipped } from '../../../src/runs/api/index.ts';
import type { SshClient } from '../../../src/ssh/client.ts';
import { switchHost } from '../../problems/buttons.ts';
import type { Context, Step } from '../../world.ts';
import { bringDown, underWayOn } from '../change-on.ts';
import type { HostFacts } from '../disruption/host.ts';
import { observeHost, planOnHost, takeHostOutOfService } from '../disruption/host.ts';
import { type MachineFacts, observeMachine, withVersion } from '../disruption/observe.ts';
import { disruptionOf, returnToService } from '../disruption/out-of-service.ts';
import { describeUnlisted, observeUnlisted, type UnlistedGuest } from '../disruption/unlisted.ts';
import { passHealthGates, withBootTime } from '../gates/pass.ts';
import { recordDeployment } from '../nix/deployments.ts';
import { bootOn } from '../nix/guest-power.ts';
import { requireNotRemoved } from '../nix/removed-nodes.ts';
import { observeBoot } from '../nix/runner-warnings.ts';
import { checkSecondClusterAsInstalled } from '../nix/second-cluster.ts';
import { type GuardOptions, guardVersions, versionWarnings } from '../nix/versions.ts';
import { forEachMachine } from '../scoped.ts';

export interface Reboot extends HostFacts {
  /** The runner that each running guest comes back on. */
  runners: Record<string, string | undefined>;
  /** Those whose `current` the run must point there itself. */
  repointed: string[];
  /** Stopped guests that the host starts when it boots. */
  comingBack: string[];
  /** About the runners that the guests come up on. */
  runnerWarnings: string[];
  unlisted: UnlistedGuest[];
  /** Absent unless the host is NixOS. */
  system?: { running: string; boots: string };
}

/** A stopped guest that the host is about to start must be one that may start. */
export async function checkComebacks(context: Context, host: string, guests: string[]): Promise<void> {
  for (const guest of guests) {
    await requireNotRemoved(
      context.world,
      guest,
      `${host} would start it again. Take it out of ${host}'s configuration in the flake first.`,
    );
    await checkSecondClusterAsInstalled(context, await observeMachine(context.world, guest));
  }
}

/** systemd speaks only for the running system, so for any other its unit files are read. */
async function observeGuestsAtBoot(
  host: SshClient,
  guests: string[],
  system: Reboot['system'],
): Promise<GuestsAtBoot> {
  if (system && system.boots !== system.running) return await readGuestsAtBoot(host, system.boots, guests);
  const [autostart, baked] = await Promise.all([
    readAutostart(host),
    Promise.all(guests.map(async (guest) => [guest, await readBakedRunner(host, guest)] as const)),
  ]);
  return { autostart, bakedRunners: Object.fromEntries(baked) };
}

export interface RebootOptions extends GuardOptions {
  /** A system that the run will make the one to boot. Otherwise that is the system profile's. */
  into?: string;
  /** Runners for guests whose `current` the host leaves alone. */
  runners?: Record<string, string>;
}

export async function observeReboot(
  context: Context,
  name: string,
  { into, runners: wanted = {}, isAhead }: RebootOptions = {},
): Promise<Reboot> {
  const { world } = context;
  const { machines: onHost } = findPhysical(world.config, name);
  const host = world.ssh(name);
  const names = onHost.filter(({ isGuest }) => isGuest).map(({ name }) => name);
  const [guests, running, current, boots] = await Promise.all([
    Promise.all(names.map(async (guest) => ({ guest, vm: await readMicrovm(host, guest) }))),
    readRunningGuests(host),
    readCurrentSystem(host),
    into ?? readSystemProfile(host),
  ]);
  const system = current && boots ? { running: current, boots } : undefined;
  const { autostart, bakedRunners } = await observeGuestsAtBoot(host, names, system);
  const stopped = guests.filter(({ vm }) => vm.isStopped).map(({ guest }) => guest);
  const comingBack = autostart.filter((guest) => stopped.includes(guest));
  await checkComebacks(context, name, comingBack);
  const unlisted = await observeUnlisted(world, name, { running, goDown: running, areStarted: autostart });
  const facts = await observeHost(world, name, [
    ...onHost.map(({ name }) => name).filter((name) => !stopped.includes(name)),
    ...comingBack,
  ]);
  const runners = Object.fromEntries(
    guests.map(({ guest, vm }) => [guest, bakedRunners[guest] ?? wanted[guest] ?? vm.current]),
  );
  const booting = await Promise.all(
    facts.machines.map(async (machine) => {
      const { subject, vm } = machine;
      const { warnings, diff } = await observeBoot(
        world,
        subject,
        subject.isGuest
          ? { from: vm.booted ?? vm.current, to: runners[subject.name] }
          : { from: system?.running, to: system?.boots },
      );
      const versioned = withVersion(world, machine, diff);
      return { machine: versioned, warnings: [...warnings, ...versionWarnings(versioned.version)] };
    }),
  );
  if (!isAhead) await guardVersions(world, [booting.map(({ machine }) => machine.version)]);
  return {
    ...facts,
    machines: booting.map(({ machine }) => machine),
    comingBack,
    unlisted,
    system,
    runners,
    repointed: names.filter((guest) => wanted[guest] && !bakedRunners[guest]),
    runnerWarnings: [...new Set(booting.flatMap(({ warnings }) => warnings))],
  };
}

/** What any plan with this reboot in it must say, beyond the machines of the config. */
export function rebootWarnings({ host, system, unlisted }: Reboot): string[] {
  return [
    ...(system && system.boots !== system.running
      ? [`${host} boots another system than the one that it runs now.`]
      : []),
    ...unlisted.map(describeUnlisted),
  ];
}

/** `why` is for a reboot that is meant to bring another system, and comes first. */
export function planReboot(facts: Reboot, why?: Block[]): Plan {
  const { host, machines, runners, comingBack, system, unlisted } = facts;
  const guests = machines.filter(({ subject, vm }) => subject.isGuest && !vm.isStopped);
  const changed = guests.flatMap(({ subject: { name: guest }, vm }) => {
    const runner = runners[guest];
    return runner && vm.booted && runner !== vm.booted ? guest : [];
  });
  return planOnHost(facts, {
    blocks: [
      ...(why ?? [{ heading: `Reboot ${host}?` }]),
      ...(guests.length > 0
        ? [`${guests.map(({ subject }) => subject.name).join(', ')} will go down with it.`]
        : []),
      ...rebootWarnings(why ? { ...facts, system: undefined } : facts).map((warning) => `⚠️ ${warning}`),
      ...listedInFull(
        why
          ? 'These come back on a new runner:'
          : `⚠️ These come back on the host's own runner. To keep theirs, switch ${host} first:`,
        changed,
      ),
      ...(changed.length > 0 && !why ? [switchHost(host)] : []),
      ...listedInFull('⚠️ These are stopped, and start with it:', comingBack),
    ],
    warnings: facts.runnerWarnings,
    label: 'Confirm reboot',
    boundTo: [runners, comingBack, system, unlisted],
  });
}

/** There is no way back from a reboot, so a gate that fails afterwards is a question. */
function rebootStep(facts: Reboot, timeoutMs: number): Step {
  const { host, bootId, system } = facts;
  return {
    id: 'reboot',
    title: `Reboot ${host}`,
    effect: 'reversible',
    commits: true,
    timeoutMs,
    isDone: async ({ world }) => (await readBootId(world.ssh(host))) !== bootId,
    isUnderWay: underWayOn(host),
    async guard({ world }) {
      if (system && (await readSystemProfile(world.ssh(host))) !== system.boots)
        throw new Refusal(
          `Something else has changed the system that ${host} boots since the plan was made.`,
        );
      return undefined;
    },
    disrupts: { ...disruptionOf('restart', facts.machines), host: { name: host, bootIds: [bootId] } },
    async act(step) {
      await bringDown(step, host, 'Rebooting', reboot(step.world.ssh(host), bootId));
      return retry(`${host} has not come back yet`);
    },
  };
}

/** The boot loader has the last word: it may fall back to another entry, or have a default of its own. */
function checkSystem(host: string, system: string): Step {
  return {
    id: 'check-system',
    title: `Check: ${host} runs the planned system`,
    effect: 'read',
    async act({ world }) {
      const running = await readCurrentSystem(world.ssh(host));
      if (running === system) return done(`${host} runs the planned system`);
      throw new Failure(
        `${host} has booted ${running ? 'another system than the one planned' : 'no NixOS'}. Check its boot loader.`,
        {
          details: [
            { details: ['Planned:', { code: system }, ...(running ? ['Booted:', { code: running }] : [])] },
          ],
        },
      );
    },
  };
}

export function startIfLeftStopped({ subject: { name: guest, host } }: MachineFacts, runner: string): Step {
  return {
    id: 'start',
    title: `Start ${guest}`,
    effect: 'reversible',
    makesSafe: true,
    disrupts: { action: 'start', machines: [{ name: guest }] },
    async guard({ world }) {
      const machine = world.ssh(host);
      const [vm, autostart] = await Promise.all([readMicrovm(machine, guest), readAutostart(machine)]);
      return vm.isStopped && !vm.hasJob && !autostart.includes(guest) ? undefined : skipped();
    },
    async act(step) {
      await bootOn(step, { name: guest, host }, runner);
      return done(`Started ${guest}, which ${host} does not start by itself`);
    },
  };
}

/** For guests that their host has booted, once they have passed their gates. */
export function recordRunners(
  machines: MachineFacts[],
  runnerOf: (machine: MachineFacts) => string | undefined,
  { commit, subject }: Partial<PinnedFlake> = {},
): Step[] {
  return forEachMachine(machines, (machine) => {
    const runner = runnerOf(machine);
    const before = runner === machine.vm.booted || !commit ? undefined : machine.vm.booted;
    return runner ? [recordDeployment(machine.subject.name, { runner, commit, subject }, before)] : [];
  });
}

/** `before` comes between the drain and the reboot, and `after` once the gates have passed. */
export function rebootSteps(
  facts: Reboot,
  timeouts: ClusterConfig['timeouts'],
  { before = [], after = [], flake }: { before?: Step[]; after?: Step[]; flake?: PinnedFlake } = {},
): Step[] {
  const runnerOf = ({ subject }: MachineFacts): string | undefined => facts.runners[subject.name];
  return [
    ...takeHostOutOfService(facts, 'whole'),
    ...before,
    rebootStep(facts, timeouts.reboot),
    ...forEachMachine(facts.machines, (machine) => {
      const runner = runnerOf(machine);
      return runner ? [startIfLeftStopped(machine, runner)] : [];
    }),
    ...(facts.system ? [checkSystem(facts.host, facts.system.boots)] : []),
    ...forEachMachine(facts.machines, (machine) =>
      passHealthGates(withBootTime(machine, timeouts.reboot), { runner: runnerOf(machine), asks: true }),
    ),
    ...after,
    ...recordRunners(facts.machines, runnerOf, flake),
    ...returnToService(facts.machines),
  ];
}
