import { Failure } from '../../../src/common/errors.ts';
import { formatDuration } from '../../../src/common/format.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { shortPath } from '../../../src/nix/closure.ts';
import { readMicrovm, rootRunners } from '../../../src/nix/microvm.ts';
import { makeBootDefault, readCurrentSystem, TestActivation } from '../../../src/nix/nixos.ts';
import { done, retry, skipped } from '../../../src/runs/api/runbook.ts';
import { hasChangeBegun } from '../../../src/ssh/change.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { Step, StepContext } from '../../world.ts';
import { changeOn } from '../change-on.ts';
import { lastLookAtOutage } from '../disruption/out-of-service.ts';
import type { Activation } from './activation.ts';

// The steps of an activation that undoes itself unless Slipway comes back to keep it.

const testActivationOn = ({ world, runId }: StepContext, { host }: Activation): TestActivation =>
  new TestActivation(world.machine(host), runId);

/** Long enough for the machine to notice, revert and answer again. */
const untilReverted = (revertAfterMs: number): number => revertAfterMs + 5 * MINUTE;

export function armRevert(facts: Activation, revertAfterMs: number): Step {
  const { host, guests, members, oldSystem } = facts;
  return {
    id: 'arm-revert',
    title: `Arm the revert on ${host}`,
    effect: 'reversible',
    async act(step) {
      const machine = step.world.machine(host);
      const currents = Object.fromEntries(
        Object.entries(guests).map(([guest, { before }]) => [guest, before]),
      );
      const script = Object.entries(currents).reduce(
        (rest, [guest, current]) => {
          const booted = members.find(({ subject }) => subject.guest === guest)?.vm.booted;
          return sh`${rootRunners(machine, guest, [booted ?? current, current])}
          ${rest}`;
        },
        testActivationOn(step, facts).arm(oldSystem, currents, revertAfterMs),
      );
      await changeOn(step, host, 'Arming the revert', script);
      return done(`Armed a revert on ${host}, to fire in ${formatDuration(revertAfterMs)}`);
    },
  };
}

export function activate(facts: Activation, revertAfterMs: number): Step {
  const { host, build } = facts;
  return {
    id: 'activate',
    title: `Activate ${shortPath(build.toplevel)} on ${host}`,
    effect: 'reversible',
    timeoutMs: untilReverted(revertAfterMs),
    guard: async (step) =>
      (await hasChangeBegun(step.world.machine(host), step.changeId))
        ? undefined
        : await lastLookAtOutage(step, facts),
    async act(step) {
      await changeOn(step, host, 'The activation', testActivationOn(step, facts).begin(build.toplevel));
      return done(`Activated ${shortPath(build.toplevel)} on ${host}, on trial`);
    },
  };
}

/** An open connection can outlive a change that shuts out every new one, so this logs in afresh. */
export function reconnect(facts: Activation, revertAfterMs: number): Step {
  const { host, build } = facts;
  return {
    id: 'reconnect',
    title: `Reconnect to ${host}`,
    effect: 'read',
    timeoutMs: untilReverted(revertAfterMs),
    async act(step) {
      const machine = step.world.machine(host);
      machine.close();
      if ((await testActivationOn(step, facts).read()).hasFired)
        throw new Failure(
          `Slipway could not get back to ${host} in time, so ${host} has reverted by itself. The new system may cut its network.`,
        );
      if ((await readCurrentSystem(machine)) !== build.toplevel)
        throw new Failure(`${host} does not run the new system.`);
      for (const [guest, { after }] of Object.entries(facts.guests)) {
        if ((await readMicrovm(machine, guest)).current !== after)
          throw new Failure(`${guest}'s "current" is not the runner that the plan named.`);
      }
      return done(`Reconnected to ${host}`);
    },
  };
}

export function keepSystem(facts: Activation): Step[] {
  const { host, build } = facts;
  const disarm: Step = {
    id: 'disarm-revert',
    title: 'Disarm the revert',
    effect: 'reversible',
    async act(step) {
      await changeOn(step, host, 'Disarming the revert', testActivationOn(step, facts).keep());
      return done('Disarmed the revert');
    },
  };
  const persist: Step = {
    id: 'boot-default',
    title: `Make it the system that ${host} boots`,
    effect: 'reversible',
    commits: true,
    async act(step) {
      await changeOn(
        step,
        host,
        'Installing the boot loader',
        makeBootDefault(step.world.machine(host), build.toplevel),
      );
      return done(`Made it the system that ${host} boots`);
    },
  };
  return [disarm, persist];
}

/** Reverts now, or waits for the timer's revert to finish. `wasActivated` is false if only the timer has to go. */
export function revertSystem(facts: Activation, revertAfterMs: number, wasActivated: boolean): Step {
  const { host, oldSystem } = facts;
  return {
    id: 'revert',
    title: `Revert ${host} to ${shortPath(oldSystem)}`,
    effect: 'reversible',
    timeoutMs: untilReverted(revertAfterMs),
    async act(step) {
      const trial = testActivationOn(step, facts);
      if (!wasActivated) {
        await changeOn(step, host, 'Disarming the revert', sh`(${trial.keep()}) || true`);
        return skipped('it was never activated');
      }
      await changeOn(step, host, 'Reverting', trial.revertNow());
      const isBack =
        (await trial.read()).isReverted && (await readCurrentSystem(step.world.machine(host))) === oldSystem;
      return isBack
        ? done(`Reverted ${host} to ${shortPath(oldSystem)}, and restored each guest's "current"`)
        : retry(`${host} is still reverting`);
    },
  };
}
