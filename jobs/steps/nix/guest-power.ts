import { findHost } from '../../../src/config/inventory.ts';
import { readMicrovm, stopMicrovm, swapAndRestart } from '../../../src/nix/microvm.ts';
import { done, retry } from '../../../src/runs/api/runbook.ts';
import type { Step, StepContext } from '../../world.ts';
import { changeOn } from '../change-on.ts';

// A guest's unit on its host, with no drain, guard or gate. Those are the caller's to add.

interface Placed {
  guest: string;
  host: string;
}

export async function bootOn(step: StepContext, { guest, host }: Placed, runner: string): Promise<void> {
  const { microvmOwner } = findHost(step.world.config, host)[1];
  await changeOn(
    step,
    host,
    `Restarting ${guest}`,
    swapAndRestart(step.world.machine(host), guest, runner, microvmOwner),
  );
}

export function stopGuest({ guest, host }: Placed): Step {
  const isStopped = async ({ world }: StepContext): Promise<boolean> =>
    (await readMicrovm(world.machine(host), guest)).isStopped;
  return {
    id: 'stop',
    title: `Stop ${guest}`,
    effect: 'reversible',
    isDone: isStopped,
    async act(step) {
      await changeOn(step, host, `Stopping ${guest}`, stopMicrovm(guest));
      return (await isStopped(step)) ? done(`Stopped ${guest}`) : retry(`${guest} is still running`);
    },
  };
}
