import { OutcomeUnknown } from '../../../src/common/errors.ts';
import type { MicrovmState } from '../../../src/nix/microvm.ts';
import { pointCurrentAt, readMicrovm, stopAndUninstall, stopMicrovm } from '../../../src/nix/microvm.ts';
import { done, skipped, warned } from '../../../src/runs/api/index.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { Step, StepContext } from '../../world.ts';
import { changeOn, fenceOff, underWayOn } from '../change-on.ts';
import { beforeRestart } from '../disruption/before-restart.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { disruptionOf } from '../disruption/out-of-service.ts';
import type { Subject } from '../gates/checks.ts';
import { passHealthGates } from '../gates/pass.ts';
import { bootOn } from './guest-power.ts';
import { isServerUpgrade } from './versions.ts';

/** A guest as it was before the run, with the runner that is the way back, if its host's store has one. */
type Original = MachineFacts & { previous?: string };

const readVm = ({ world }: StepContext, { host, name }: Subject): Promise<MicrovmState> =>
  readMicrovm(world.ssh(host), name);

async function hasRestartedOn(step: StepContext, subject: Subject, runner: string): Promise<boolean> {
  const before = step.recall(beforeRestart(subject.name, step));
  if (!before) return false;
  const vm = await readVm(step, subject);
  return !vm.hasJob && vm.booted === runner && vm.invocationId !== before.invocationId;
}

function boot(
  facts: MachineFacts,
  runner: string,
  { id, title, note }: Record<'id' | 'title' | 'note', string>,
): Step {
  const { subject } = facts;
  return {
    id,
    title,
    effect: 'reversible',
    disrupts: disruptionOf('restart', [facts]),
    isDone: (step) => hasRestartedOn(step, subject, runner),
    isUnderWay: underWayOn(subject.host),
    act: (step) => bootOn(step, subject, runner).then(() => done(note)),
  };
}

/** A running guest that boots the runner which it had has nothing to go back to, and nor has a server on a new minor. */
export const hasWayBack = ({ vm, previous, version }: Original, runner: string): boolean =>
  !isServerUpgrade(version) && (vm.isStopped || previous !== runner);

export function restartOn(facts: Original, runner: string): Step {
  const { subject, vm, previous } = facts;
  const where = previous === runner ? subject.name : `${subject.name} on its new runner`;
  const restart = boot(facts, runner, {
    id: 'restart',
    title: `Restart ${where}`,
    note: `Restarted ${where}`,
  });
  if (!hasWayBack(facts, runner)) return { ...restart, commits: true };
  const undo = previous && !vm.isStopped ? restoreRunner(facts, previous) : [stopAgain(facts)];
  return { ...restart, undo: [fenceOff(subject.host), ...undo] };
}

/** Boots the earlier runner and gates it. A guest that was never restarted only gets its `current` back. */
export function restoreRunner(facts: MachineFacts, previous: string): Step[] {
  const { subject, vm: original } = facts;
  const { name, host } = subject;
  const isUntouched = (step: StepContext, vm: MicrovmState): boolean =>
    vm.isRunning && vm.invocationId === step.recall(beforeRestart(name))?.invocationId;
  const undoSwap: Step = {
    id: 'undo-swap',
    title: `Point ${name}'s "current" back`,
    effect: 'reversible',
    async guard(step) {
      const vm = await readVm(step, subject);
      return isUntouched(step, vm) && vm.current !== original.current ? undefined : skipped();
    },
    async act(step) {
      await changeOn(
        step,
        host,
        'Undoing the swap',
        pointCurrentAt(step.world.ssh(host), name, original.current ?? previous),
      );
      return done(`Undid the swap of ${name}'s runner`);
    },
  };
  const restore: Step = {
    ...boot(facts, previous, {
      id: 'restore',
      title: `Restore ${name} to its old release`,
      note: `Restored ${name} to its old release. That restores the system, not the data`,
    }),
    async guard(step) {
      if (!isUntouched(step, await readVm(step, subject))) return undefined;
      // So that its gates expect no new boot.
      await step.remember(beforeRestart(name, step), undefined);
      return skipped(`${name} was never restarted`);
    },
  };
  return [undoSwap, restore, ...passHealthGates(facts, { runner: previous })];
}

/** For a guest that was stopped, or not installed. If etcd has come to rely on it, it is left running. */
export function stopAgain(facts: Original): Step {
  const { subject, vm: original, previous, node } = facts;
  const { name, host } = subject;
  return {
    id: 'stop-again',
    title: `Stop ${name} again`,
    effect: 'reversible',
    disrupts: disruptionOf('stop', [facts]),
    isUnderWay: underWayOn(host),
    async act(step) {
      const machine = step.world.ssh(host);
      const script = previous
        ? sh`${stopMicrovm(name)}; ${pointCurrentAt(machine, name, original.current ?? previous)}`
        : stopAndUninstall(machine, name);
      await changeOn(step, host, `Stopping ${name}`, script);
      if (!(await readVm(step, subject)).isStopped) throw new OutcomeUnknown(`${name} is still running.`);
      return done(previous ? `Stopped ${name} again` : `Stopped ${name}, which was not installed before`);
    },
    onRefusal: async (_, { message }) =>
      warned(`it is left running${node?.wasCordoned ? ', and cordoned' : ''}. ${message}`),
  };
}
