import { Failure } from '../../../src/common/errors.ts';
import { formatDuration, lastLines } from '../../../src/common/format.ts';
import { outputOf, type ProgramResult } from '../../../src/common/program.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { readMicrovm, rootRunners } from '../../../src/nix/microvm.ts';
import { readCurrentSystem } from '../../../src/nix/nixos.ts';
import { failedUnitsOf, wasTimedOut } from '../../../src/nix/test-activation.ts';
import { readFailingUnits, withDependents } from '../../../src/nix/units.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done } from '../../../src/runs/api/index.ts';
import { type Script, sh } from '../../../src/ssh/shell.ts';
import type { Step, StepContext } from '../../world.ts';
import { attemptOn, changeOn, underWayOn } from '../change-on.ts';
import { disruptionOf } from '../disruption/out-of-service.ts';
import type { Activation } from './activation.ts';
import { setBootDefault } from './boot-default.ts';
import { goodRunnersOf } from './deployments.ts';
import {
  activationLimit,
  testActivationOn,
  undoActivation,
  untilReverted,
  withHeartbeats,
} from './revert.ts';

// The steps of an activation that undoes itself unless Slipway comes back to keep it.

const LOG_LINES = 8;
/** Units that were failing before the activation, and those that can't start without them. */
const excusedUnits: Memo<string[]> = { key: 'excused-units' };

/** The revert is armed in the same change, so that nothing can come between the two. */
async function armAndActivate(
  step: StepContext,
  facts: Activation,
  revertAfterMs: number,
  limitMs: number,
): Promise<Script> {
  const [machine, activation] = [step.world.ssh(facts.host), testActivationOn(step, facts)];
  const guests = Object.entries(facts.guests);
  const currents = Object.fromEntries(guests.map(([guest, { before }]) => [guest, before]));
  const repointed = guests.flatMap(([guest, { before, after }]) =>
    before === after ? [] : [[guest, after]],
  );
  const good = await Promise.all(guests.map(([guest]) => goodRunnersOf(step.world, guest)));
  return guests.reduce(
    (
      rest,
      [guest, { booted, before }],
      index,
    ) => sh`${rootRunners(machine, guest, [booted ?? before, before], { good: good[index], isDeploy: true })}
      ${rest}`,
    sh`${activation.arm(facts.oldSystem, currents, revertAfterMs, limitMs)}
      ${activation.begin(facts.build.toplevel, Object.fromEntries(repointed), limitMs)}`,
  );
}

/** NixOS fails an activation for any unit that is not well, even one that it never touched. */
function requireActivated(host: string, result: ProgramResult, limitMs: number, excused: string[]): void {
  const details = [{ code: lastLines(result.stdout, LOG_LINES) || '(no output)' }];
  if (wasTimedOut(result))
    throw new Failure(
      `The activation on ${host} was still running after ${formatDuration(limitMs)}, and was ended.`,
      { details },
    );
  const broken = failedUnitsOf(result)?.filter((unit) => !excused.includes(unit));
  if (!broken) outputOf(result, `The activation on ${host}`);
  else if (broken.length > 0)
    throw new Failure(`${broken.join(', ')} failed on ${host} under the new system.`, { details });
}

export function activate(facts: Activation, revertAfterMs: number, afterRevert: Step[] = []): Step {
  const { host, machines } = facts;
  return withHeartbeats(
    facts,
    revertAfterMs,
  )({
    id: 'activate',
    title: `Activate the new system on ${host}`,
    effect: 'reversible',
    timeoutMs: untilReverted(revertAfterMs),
    disrupts: disruptionOf('restart', machines),
    isUnderWay: underWayOn(host),
    undo: [...undoActivation(facts, revertAfterMs), ...afterRevert],
    async guard(step) {
      if (step.hasBegun()) return undefined;
      const machine = step.world.ssh(host);
      const failing = [...facts.failingUnits, ...(await readFailingUnits(machine))];
      await step.remember(excusedUnits, await withDependents(machine, failing));
      return undefined;
    },
    async act(step) {
      const limitMs = activationLimit(step, revertAfterMs);
      const script = await armAndActivate(step, facts, revertAfterMs, limitMs);
      const result = await attemptOn(step, host, script, { timeoutMs: limitMs + MINUTE });
      requireActivated(host, result, limitMs, step.recall(excusedUnits) ?? []);
      if (result.code !== 0)
        await step.say(
          `⚠️ Still failing on ${host}: ${failedUnitsOf(result)?.join(', ') || "a user's own units"}`,
        );
      return done(
        `Activated the new system on ${host}, with a revert armed for ${formatDuration(revertAfterMs)}`,
      );
    },
  });
}

/** An open connection can outlive a change that shuts out every new one, so this logs in afresh. */
export function reconnect(facts: Activation, revertAfterMs: number): Step {
  const { host, build } = facts;
  return withHeartbeats(
    facts,
    revertAfterMs,
  )({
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
  });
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
  return [disarm, { ...setBootDefault(host, build.toplevel), commits: true, makesSafe: true }];
}
