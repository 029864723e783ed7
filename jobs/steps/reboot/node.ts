import { findMachine } from '../../../src/config/inventory.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { shortPath } from '../../../src/nix/closure.ts';
import type { Context, Phase } from '../../world.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { disturbedBy, refillAll } from '../disruption/out-of-service.ts';
import { observeRestart } from '../nix/installed-runner.ts';
import { putRunnerBack, type Replacement, replaceRunner } from '../nix/replace-runner.ts';
import { planReplacement } from '../nix/replacement-plan.ts';
import { observeReboot, planReboot, type Reboot, rebootSteps } from './host.ts';

/** A guest is restarted from its host. Bare metal reboots, with any guests that it carries. */
export type NodeReboot = { guest: Replacement } | { metal: Reboot };

export async function observeNodeReboot(context: Context, machine: string): Promise<NodeReboot> {
  return findMachine(context.world.config, machine).isGuest
    ? { guest: await observeRestart(context, machine, 'restart') }
    : { metal: await observeReboot(context, machine) };
}

/** The machines that go down, each with what a plan must warn of. */
export function partsOf(reboot: NodeReboot): (MachineFacts & { warnings: string[] })[] {
  const changes = ({ subject, vm }: MachineFacts, runner: string | undefined): string[] =>
    runner && runner !== vm.booted
      ? [`${subject.guest} comes back on another runner, ${shortPath(runner)}.`]
      : [];
  if ('guest' in reboot)
    return [
      {
        ...reboot.guest,
        warnings: [...reboot.guest.warnings, ...changes(reboot.guest, reboot.guest.wanted.runner)],
      },
    ];
  const { members, warnings, runners, comingBack, host } = reboot.metal;
  const shared = [...warnings, ...comingBack.map((guest) => `${guest} is stopped, and starts with ${host}.`)];
  return members.map((member) => ({
    ...member,
    warnings: [...shared, ...changes(member, runners[member.subject.guest])],
  }));
}

export function nodeRebootPhase(machine: string, timeouts: ClusterConfig['timeouts']): Phase<NodeReboot> {
  return {
    id: `reboot-${machine}`,
    observe: (context) => observeNodeReboot(context, machine),
    plan: (facts) => ('guest' in facts ? planReplacement(facts.guest) : planReboot(facts.metal)),
    disturbs: (facts) =>
      'guest' in facts ? (planReplacement(facts.guest)?.disturbs ?? []) : disturbedBy(facts.metal),
    steps: (facts) => ('guest' in facts ? replaceRunner(facts.guest) : rebootSteps(facts.metal, timeouts)),
    recovery: (facts, hasBegun) =>
      'guest' in facts ? putRunnerBack(facts.guest, hasBegun) : refillAll(facts.metal, hasBegun),
  };
}
