import { findMachine } from '../../../src/config/inventory.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import type { Context, Phase, Step } from '../../world.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { observeRestart } from '../nix/installed-runner.ts';
import { type Replacement, replaceRunner } from '../nix/replace-runner.ts';
import { planReplacement } from '../nix/replacement-plan.ts';
import type { Turn } from '../rolling.ts';
import { observeReboot, planReboot, type Reboot, rebootSteps, rebootWarnings } from './host.ts';

/** A guest is restarted from its host. Bare metal reboots, with any guests that it carries. */
export type NodeReboot = { guest: Replacement } | { metal: Reboot };

export async function observeNodeReboot(context: Context, machine: string): Promise<NodeReboot> {
  return findMachine(context.world.config, machine).isGuest
    ? { guest: await observeRestart(context, machine, 'restart') }
    : { metal: await observeReboot(context, machine) };
}

/** The machines that go down, each with what a plan must warn of. */
export function partsOf(reboot: NodeReboot): Turn[] {
  const changes = ({ subject, vm }: MachineFacts, runner: string | undefined): string[] =>
    runner && runner !== vm.booted ? [`${subject.name} comes back on another runner.`] : [];
  if ('guest' in reboot)
    return [
      {
        ...reboot.guest,
        boots: [reboot.guest.wanted.runner],
        warnings: [
          ...reboot.guest.downgrade,
          ...reboot.guest.warnings,
          ...changes(reboot.guest, reboot.guest.wanted.runner),
        ],
      },
    ];
  const { machines, runners, comingBack, host } = reboot.metal;
  const shared = [
    ...reboot.metal.runnerWarnings,
    ...rebootWarnings(reboot.metal),
    ...comingBack.map((guest) => `${guest} is stopped, and starts with ${host}.`),
  ];
  return machines.map((machine) => ({
    ...machine,
    boots: [runners[machine.subject.name], reboot.metal.system?.boots],
    warnings: [...shared, ...changes(machine, runners[machine.subject.name])],
  }));
}

export function nodeRebootPhase(
  machine: string,
  timeouts: ClusterConfig['timeouts'],
  adjustPlan: (plan: Plan | undefined, facts: NodeReboot) => Plan | undefined = (plan) => plan,
): Phase<NodeReboot> {
  return {
    id: `reboot-${machine}`,
    observe: (context) => observeNodeReboot(context, machine),
    touches: () => [{ machine }],
    plan: (facts) =>
      adjustPlan('guest' in facts ? planReplacement(facts.guest) : planReboot(facts.metal), facts),
    steps: (facts) => nodeRebootSteps(facts, timeouts),
  };
}

export function nodeRebootSteps(facts: NodeReboot, timeouts: ClusterConfig['timeouts']): Step[] {
  return 'guest' in facts ? replaceRunner(facts.guest) : rebootSteps(facts.metal, timeouts);
}
