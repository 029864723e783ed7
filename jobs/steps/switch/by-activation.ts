import type { ClusterConfig } from '../../../src/config/schema.ts';
import type { Step } from '../../world.ts';
import { takeHostOutOfService } from '../disruption/host.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { returnToService } from '../disruption/out-of-service.ts';
import { passGatesWithoutRestart } from '../gates/lease.ts';
import { passHealthGates } from '../gates/pass.ts';
import type { Activation } from '../nix/activation.ts';
import { restoreRunner, stopAgain } from '../nix/restart-guest.ts';
import { restoreIfReplaced, withHeartbeats } from '../nix/revert.ts';
import { activate, keepSystem, reconnect } from '../nix/test-activation.ts';
import { recordRunners, startIfLeftStopped } from '../reboot/host.ts';
import { forEachMachine } from '../scoped.ts';
import { recordSwitch } from './commit.ts';

/** The old system's activation boots its own runners, so each guest is put back on the one that it had. */
function putBack(machine: MachineFacts, wasRestarted: boolean): Step[] {
  const { booted, isRunning } = machine.vm;
  if (machine.vm.isStopped) return [stopAgain({ ...machine, previous: machine.vm.current })];
  if (wasRestarted && booted) return restoreRunner(machine, booted);
  return [
    ...(booted && isRunning ? [restoreIfReplaced(machine, booted)] : []),
    ...passGatesWithoutRestart(machine),
  ];
}

export function stepsByActivation(facts: Activation, { revert }: ClusterConfig['timeouts']): Step[] {
  const { machines, bystanders, guests } = facts;
  const all = [...machines, ...bystanders];
  const restarts = (machine: MachineFacts): boolean => machine.subject.isGuest && machines.includes(machine);
  const runnerOf = ({ subject }: MachineFacts): string | undefined =>
    guests[subject.name]?.after ?? facts.build.bakedRunners[subject.name] ?? undefined;
  // A guest that went down with another unit is only started again if it has `autostart`.
  const starts = forEachMachine(all, (machine) => {
    const runner = runnerOf(machine);
    return runner && restarts(machine) ? [startIfLeftStopped(machine, runner)] : [];
  });
  const gates = forEachMachine(all, (machine) =>
    restarts(machine)
      ? passHealthGates(machine, { runner: runnerOf(machine) })
      : passGatesWithoutRestart(machine),
  );
  return [
    ...takeHostOutOfService(facts, 'machines'),
    activate(
      facts,
      revert,
      forEachMachine(all, (machine) => putBack(machine, restarts(machine))),
    ),
    reconnect(facts, revert),
    ...[...starts, ...gates].map(withHeartbeats(facts, revert)),
    ...keepSystem(facts),
    recordSwitch(facts.host, facts.build, facts.oldSystem),
    ...recordRunners(machines, runnerOf, facts.build.flake),
    ...returnToService(machines),
  ];
}
