import { Failure, raise, Unreachable } from '../../../src/common/errors.ts';
import { outputOf } from '../../../src/common/program.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { dryActivate, readCurrentSystem } from '../../../src/nix/nixos.ts';
import { TestActivation } from '../../../src/nix/test-activation.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, retry, skipped } from '../../../src/runs/api/index.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { Step, StepContext } from '../../world.ts';
import { attemptOn, changeOn, fenceOff, underWayOn } from '../change-on.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { disruptionOf } from '../disruption/out-of-service.ts';
import type { Activation } from './activation.ts';
import { bootOn } from './guest-power.ts';

// The way back from a test activation. The host's timer asks no guard, so it is only for a host that has lost Slipway.

const HEARTBEATS_PER_WAIT = 5;

export const testActivationOn = ({ world, runId }: StepContext, { host }: Activation): TestActivation =>
  new TestActivation(world.ssh(host), runId);

/** How long one activation may run. It must be over by the time that a revert could be due. */
export const activationLimit = ({ world }: StepContext, revertAfterMs: number): number =>
  Math.min(revertAfterMs, world.config.runs.changeTimeout);

/** Long enough for the machine to notice, revert and answer again. */
export const untilReverted = (revertAfterMs: number): number => revertAfterMs + 5 * MINUTE;

/** Keeps the timer from firing for as long as a step is being tried, and the host can be reached. */
export function withHeartbeats(facts: Activation, revertAfterMs: number): (step: Step) => Step {
  const everyMs = Math.min(revertAfterMs / HEARTBEATS_PER_WAIT, MINUTE);
  let sentAt = Number.NEGATIVE_INFINITY;
  const beat = async (step: StepContext): Promise<void> => {
    sentAt = performance.now();
    // A heartbeat that is lost is the very thing that the timer is for.
    await testActivationOn(step, facts)
      .sendHeartbeat()
      .catch(() => undefined);
  };
  return (inner) => ({
    ...inner,
    async isDone(step) {
      if (performance.now() - sentAt >= everyMs) await beat(step);
      return (await inner.isDone?.(step)) ?? false;
    },
    async act(step) {
      const timer = setInterval(() => void beat(step), everyMs);
      return await inner.act(step).finally(() => clearInterval(timer));
    },
  });
}

/** The guard may refuse the revert, or wait for a person. Left armed, the timer would then revert all the same. */
function takeOverFromTimer(facts: Activation, revertAfterMs: number): Step {
  return {
    id: 'take-over-revert',
    title: 'Disarm the timer, so that the quorum rules decide on the revert',
    effect: 'reversible',
    timeoutMs: untilReverted(revertAfterMs),
    isUnderWay: underWayOn(facts.host),
    async guard(step) {
      const { isArmed, hasFired } = await testActivationOn(step, facts).read();
      return isArmed && !hasFired ? undefined : skipped();
    },
    async act(step) {
      const script = sh`(${testActivationOn(step, facts).keep()}) || true`;
      await changeOn(step, facts.host, 'Disarming the revert', script);
      return done('Disarmed the timer, so that the quorum rules decide on the revert');
    },
  };
}

/** Each system says for itself which changes restart a unit, so the way back may restart more than the way there. */
async function restartedByRevert({ world }: StepContext, facts: Activation): Promise<string[]> {
  const goDown = await dryActivate(world.ssh(facts.host), facts.oldSystem, { isRevert: true }).then(
    (changes) => changes.goDown,
    (error) => (error instanceof Unreachable ? raise(error) : undefined),
  );
  return [
    ...facts.machines.map(({ subject }) => subject.name),
    ...facts.bystanders.map(({ subject }) => subject.name).filter((name) => goDown?.includes(name) ?? true),
  ];
}

/** Waits for a revert that the timer has begun. If there was none, or it failed, this reverts. */
function revertSystem(facts: Activation, revertAfterMs: number): Step {
  const { host, oldSystem, machines, bystanders } = facts;
  const restarting: Memo<string[]> = { key: 'revert-restarts' };
  return {
    id: 'revert',
    title: `Revert ${host} to its old system`,
    effect: 'reversible',
    timeoutMs: untilReverted(revertAfterMs),
    isUnderWay: underWayOn(host),
    async guard(step) {
      const { isArmed, isReverting, isReverted } = await testActivationOn(step, facts).read();
      if (!isArmed) return skipped('it was never activated');
      if (isReverting) return retry(`${host} is still reverting`);
      await step.remember(restarting, isReverted ? [] : await restartedByRevert(step, facts));
      return undefined;
    },
    disrupts: (step) =>
      disruptionOf(
        'restart',
        [...machines, ...bystanders].filter(({ subject }) => step.recall(restarting)?.includes(subject.name)),
      ),
    async act(step) {
      // It may have to wait as long for NixOS's lock.
      const timeoutMs = 2 * activationLimit(step, revertAfterMs) + MINUTE;
      const result = await attemptOn(step, host, testActivationOn(step, facts).revertNow(), { timeoutMs });
      outputOf(result, `Reverting ${host}`);
      if ((await readCurrentSystem(step.world.ssh(host))) !== oldSystem)
        throw new Failure(`${host} has reverted, but something else has since activated another system.`);
      return done(`Reverted ${host} to its old system, and restored each guest's "current"`);
    },
    async onRefusal(step, refusal) {
      await step.say(`⚠️ The timer is disarmed, so ${host} stays on the new system until its next boot`);
      throw refusal;
    },
  };
}

export function undoActivation(facts: Activation, revertAfterMs: number): Step[] {
  const carriesDatastore = [...facts.machines, ...facts.bystanders].some(({ verdict }) => verdict);
  return [
    fenceOff(facts.host, untilReverted(revertAfterMs)),
    ...(carriesDatastore ? [takeOverFromTimer(facts, revertAfterMs)] : []),
    revertSystem(facts, revertAfterMs),
  ].map(withHeartbeats(facts, revertAfterMs));
}

/** For a guest that the switch left running, in case the revert did not. */
export function restoreIfReplaced(guest: MachineFacts, runner: string): Step {
  const { name, host } = guest.subject;
  return {
    id: 'restore',
    title: `Restore ${name} to its old release`,
    effect: 'reversible',
    disrupts: disruptionOf('restart', [guest]),
    isUnderWay: underWayOn(host),
    guard: async ({ world }) =>
      (await readMicrovm(world.ssh(host), name)).booted === runner ? skipped() : undefined,
    act: (step) =>
      bootOn(step, guest.subject, runner).then(() => done(`Restored ${name} to its old release`)),
  };
}
