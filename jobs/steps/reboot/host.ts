import { listedInFull } from '../../../src/common/blocks.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { shortPath } from '../../../src/nix/closure.ts';
import { readAutostart, readBakedRunner, readMicrovm } from '../../../src/nix/microvm.ts';
import { reboot } from '../../../src/nix/nixos.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { done, retry, skipped } from '../../../src/runs/api/index.ts';
import type { Context, Step } from '../../world.ts';
import { bringDown, underWayOn } from '../change-on.ts';
import type { HostFacts } from '../disruption/host.ts';
import { observeHost, planOnHost, takeHostOutOfService } from '../disruption/host.ts';
import { type MachineFacts, observeMachine } from '../disruption/observe.ts';
import { disruptionOf, returnToService } from '../disruption/out-of-service.ts';
import { passHealthGates } from '../gates/index.ts';
import { bootOn } from '../nix/guest-power.ts';
import { requireNotRemoved } from '../nix/removed-nodes.ts';
import { checkSecondClusterAsInstalled } from '../nix/second-cluster.ts';
import { forEachMachine } from '../scoped.ts';

export interface Reboot extends HostFacts {
  /** The runner that each running guest comes back on. */
  runners: Record<string, string | undefined>;
  /** Stopped guests that the host starts when it boots. */
  comingBack: string[];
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

export async function observeReboot(context: Context, name: string): Promise<Reboot> {
  const { world } = context;
  const { machines: onHost } = findPhysical(world.config, name);
  const host = world.ssh(name);
  const guests = await Promise.all(
    onHost
      .filter(({ isGuest }) => isGuest)
      .map(async ({ name: guest }) => ({
        guest,
        vm: await readMicrovm(host, guest),
        baked: await readBakedRunner(host, guest),
      })),
  );
  const stopped = guests.filter(({ vm }) => vm.isStopped).map(({ guest }) => guest);
  const comingBack =
    stopped.length > 0 ? (await readAutostart(host)).filter((guest) => stopped.includes(guest)) : [];
  await checkComebacks(context, name, comingBack);
  const facts = await observeHost(
    world,
    name,
    onHost.map(({ name }) => name).filter((name) => !stopped.includes(name)),
  );
  return {
    ...facts,
    comingBack,
    runners: Object.fromEntries(guests.map(({ guest, vm, baked }) => [guest, baked ?? vm.current])),
  };
}

export function planReboot(facts: Reboot): Plan {
  const { host, machines, runners, comingBack } = facts;
  const guests = machines.filter(({ subject }) => subject.isGuest);
  const reverted = guests.flatMap(({ subject: { name: guest }, vm }) => {
    const runner = runners[guest];
    return runner && vm.booted && runner !== vm.booted
      ? `${guest}: ${shortPath(vm.booted)} → ${shortPath(runner)}`
      : [];
  });
  return planOnHost(facts, {
    blocks: [
      { heading: `Reboot ${host}?` },
      ...(guests.length > 0
        ? [`${guests.map(({ subject }) => subject.name).join(', ')} will go down with it.`]
        : []),
      ...listedInFull(
        `⚠️ These come back on the host's own runner. To keep theirs, first run /host switch ${host}:`,
        reverted,
      ),
      ...listedInFull('⚠️ These are stopped, and start with it:', comingBack),
    ],
    label: 'Confirm reboot',
    boundTo: [runners, comingBack],
  });
}

/** There is no way back from a reboot, so a gate that fails afterwards needs a person. */
function rebootStep(facts: Reboot, timeoutMs: number): Step {
  const { host, bootId } = facts;
  return {
    id: 'reboot',
    title: `Reboot ${host}`,
    effect: 'reversible',
    commits: true,
    timeoutMs,
    isDone: async ({ world }) => (await readBootId(world.ssh(host))) !== bootId,
    isUnderWay: underWayOn(host),
    disrupts: { ...disruptionOf('restart', facts.machines), host: { name: host, bootIds: [bootId] } },
    async act(step) {
      await bringDown(step, host, 'Rebooting', reboot(step.world.ssh(host), bootId));
      return retry(`${host} has not come back yet`);
    },
  };
}

function startIfLeftStopped({ subject: { name: guest, host } }: MachineFacts, runner: string): Step {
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

export function rebootSteps(facts: Reboot, timeouts: ClusterConfig['timeouts']): Step[] {
  const runnerOf = ({ subject }: MachineFacts): string | undefined => facts.runners[subject.name];
  return [
    ...takeHostOutOfService(facts),
    rebootStep(facts, timeouts.reboot),
    ...forEachMachine(facts.machines, (machine) => {
      const runner = runnerOf(machine);
      return runner ? [startIfLeftStopped(machine, runner)] : [];
    }),
    // A machine answers on SSH long before its Node is Ready: Harvester takes a quarter of an hour.
    ...forEachMachine(facts.machines, (machine) => {
      const gates = machine.gates.map((gate) =>
        gate.id === 'node' && !machine.subject.isGuest
          ? { ...gate, timeoutMs: Math.max(gate.timeoutMs, timeouts.reboot) }
          : gate,
      );
      return passHealthGates({ ...machine, gates }, runnerOf(machine));
    }),
    ...returnToService(facts.machines),
  ];
}
