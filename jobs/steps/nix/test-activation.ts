import { Failure } from '../../../src/common/errors.ts';
import { formatDuration } from '../../../src/common/format.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { shortPath } from '../../../src/nix/closure.ts';
import { readMicrovm, rootRunners } from '../../../src/nix/microvm.ts';
import { makeBootDefault, readCurrentSystem, TestActivation } from '../../../src/nix/nixos.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, retry, skipped } from '../../../src/runs/api/index.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { Step, StepContext } from '../../world.ts';
import { changeOn, fenceOff, underWayOn } from '../change-on.ts';
import { disruptionOf } from '../disruption/out-of-service.ts';
import type { Activation } from './activation.ts';
import { goodRunnersOf } from './deployments.ts';

// The steps of an activation that undoes itself unless Slipway comes back to keep it.

const testActivationOn = ({ world, runId }: StepContext, { host }: Activation): TestActivation =>
  new TestActivation(world.ssh(host), runId);

/** Long enough for the machine to notice, revert and answer again. */
const untilReverted = (revertAfterMs: number): number => revertAfterMs + 5 * MINUTE;

/** The revert is armed in the same change, so that nothing can come between the two. */
export function activate(facts: Activation, revertAfterMs: number, afterRevert: Step[] = []): Step {
  const { host, build, guests, machines, oldSystem } = facts;
  return {
    id: 'activate',
    title: `Activate ${shortPath(build.toplevel)} on ${host}`,
    effect: 'reversible',
    timeoutMs: untilReverted(revertAfterMs),
    disrupts: disruptionOf('restart', machines),
    isUnderWay: underWayOn(host),
    undo: [fenceOff(host, untilReverted(revertAfterMs)), revertSystem(facts, revertAfterMs), ...afterRevert],
    async act(step) {
      const [machine, activation] = [step.world.ssh(host), testActivationOn(step, facts)];
      const currents = Object.entries(guests).map(([guest, { before }]) => [guest, before] as const);
      const good = await Promise.all(currents.map(([guest]) => goodRunnersOf(step.world, guest)));
      const script = currents.reduce(
        (rest, [guest, current], index) => {
          const booted = machines.find(({ subject }) => subject.name === guest)?.vm.booted;
          return sh`${rootRunners(machine, guest, [booted ?? current, current], good[index] ?? [])}
          ${rest}`;
        },
        sh`${activation.arm(oldSystem, Object.fromEntries(currents), revertAfterMs)}
          ${activation.begin(build.toplevel)}`,
      );
      await changeOn(step, host, 'The activation', script);
      return done(
        `Activated ${shortPath(build.toplevel)} on ${host}, with a revert armed for ${formatDuration(revertAfterMs)}`,
      );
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
      const machine = step.world.ssh(host);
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
    makesSafe: true,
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
    makesSafe: true,
    async act(step) {
      await changeOn(
        step,
        host,
        'Installing the boot loader',
        makeBootDefault(step.world.ssh(host), build.toplevel),
      );
      return done(`Made it the system that ${host} boots`);
    },
  };
  return [disarm, persist];
}

/** Reverts now, or waits for the timer's revert to finish. */
function revertSystem(facts: Activation, revertAfterMs: number): Step {
  const { host, oldSystem, machines } = facts;
  const hasFired: Memo<boolean> = { key: 'revert-fired' };
  return {
    id: 'revert',
    title: `Revert ${host} to ${shortPath(oldSystem)}`,
    effect: 'reversible',
    timeoutMs: untilReverted(revertAfterMs),
    isUnderWay: underWayOn(host),
    async guard(step) {
      const state = await testActivationOn(step, facts).read();
      await step.remember(hasFired, state.hasFired);
      return state.isArmed ? undefined : skipped('it was never activated');
    },
    // Once the timer has fired, there is nothing left to decide.
    disrupts: (step) => disruptionOf('restart', step.recall(hasFired) ? [] : machines),
    async act(step) {
      const activation = testActivationOn(step, facts);
      await changeOn(step, host, 'Reverting', activation.revertNow());
      const isBack =
        (await activation.read()).isReverted && (await readCurrentSystem(step.world.ssh(host))) === oldSystem;
      return isBack
        ? done(`Reverted ${host} to ${shortPath(oldSystem)}, and restored each guest's "current"`)
        : retry(`${host} is still reverting`);
    },
    // Left armed, the timer would do just what the guard has refused.
    async onRefusal(step, refusal) {
      await changeOn(
        step,
        host,
        'Disarming the revert',
        sh`(${testActivationOn(step, facts).keep()}) || true`,
        '.disarm',
      );
      await step.say(`⚠️ Disarmed the revert, so ${host} stays on the new system until its next boot`);
      throw refusal;
    },
  };
}
