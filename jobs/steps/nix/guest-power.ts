import { findHost } from '../../../src/config/inventory.ts';
import { readMicrovm, stopMicrovm, swapAndRestart } from '../../../src/nix/microvm.ts';
import type { Disruption } from '../../../src/runs/api/index.ts';
import { done, retry } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import { changeOn, underWayOn } from '../change-on.ts';

// A guest's unit on its host, with no drain or gate. Those are the caller's to add.

interface Placed {
  name: string;
  host: string;
}

export async function bootOn(
  step: StepContext,
  { name: guest, host }: Placed,
  runner: string,
): Promise<void> {
  const { microvmOwner } = findHost(step.world.config, host)[1];
  await changeOn(
    step,
    host,
    `Restarting ${guest}`,
    swapAndRestart(step.world.ssh(host), guest, runner, microvmOwner),
  );
}

export function stopGuest({ name: guest, host }: Placed, disrupts: Disruption): Step {
  const isStopped = async ({ world }: StepContext): Promise<boolean> =>
    (await readMicrovm(world.ssh(host), guest)).isStopped;
  return {
    id: 'stop',
    title: `Stop ${guest}`,
    effect: 'reversible',
    disrupts,
    isDone: isStopped,
    isUnderWay: underWayOn(host),
    async act(step) {
      await changeOn(step, host, `Stopping ${guest}`, stopMicrovm(guest));
      return (await isStopped(step)) ? done(`Stopped ${guest}`) : retry(`${guest} is still running`);
    },
  };
}
