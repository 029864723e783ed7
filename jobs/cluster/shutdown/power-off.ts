import { Failure, unlessSilent } from '../../../src/common/errors.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import { powerOff } from '../../../src/nix/nixos.ts';
import type { Disruption, Memo } from '../../../src/runs/api/index.ts';
import { done, retry, warned } from '../../../src/runs/api/index.ts';
import type { PoweredMachine } from '../../../src/state/shutdowns.ts';
import { bringDown, underWayOn } from '../../steps/change-on.ts';
import { stopGuest } from '../../steps/nix/guest-power.ts';
import { bootIdIfUp } from '../../steps/power/presence.ts';
import type { Step, StepContext } from '../../world.ts';
import type { Shutdown } from './facts.ts';

function powerOffMetal(
  cluster: string,
  { name, node, bootId = '' }: PoweredMachine,
  timeoutMs: number,
): Step {
  const wasTold: Memo<boolean> = { key: `told-${name}` };
  // sshd goes early in a shutdown, so etcd is asked as well.
  const isSilent = async ({ world }: StepContext): Promise<boolean> =>
    !(await bootIdIfUp(world, name)) &&
    !memberOnNode(await world.cluster(cluster).etcd.observe(), node)?.status;
  return {
    id: `off-${name}`,
    title: `Power off ${name}`,
    effect: 'reversible',
    timeoutMs,
    isUnderWay: async (step) => (await unlessSilent(underWayOn(name)(step))) ?? step.recall(wasTold) === true,
    async act(step) {
      if (step.recall(wasTold) && (await isSilent(step))) return done(`Powered off ${name}`);
      const now = await bootIdIfUp(step.world, name);
      if (!now) return retry(`${name} does not answer on SSH`);
      if (now !== bootId)
        throw new Failure(`${name} has booted again since the plan. Power it off yourself.`);
      await step.remember(wasTold, true);
      await bringDown(step, name, 'Powering off', powerOff(step.world.ssh(name), bootId));
      return retry(`${name} is shutting down`);
    },
    async onTimeout(step, reason) {
      if (await isSilent(step)) return warned('it fell silent before it was told to. Check that it is off');
      throw new Failure(reason);
    },
  };
}

/** The confirmed downtime stands for the quorum rules here: it is the point. */
export function powerOffAll({ cluster, machines, identities, last }: Shutdown, timeoutMs: number): Step[] {
  return machines.map((machine, index) => {
    const { name, host, role, isGuest } = machine;
    const disrupts: Disruption = {
      action: 'shutdown',
      cluster,
      machines: [identities[name] ?? { name }],
      leader: index === 0 || role === 'server' ? last : undefined,
    };
    const step = isGuest ? stopGuest({ name, host }, disrupts) : powerOffMetal(cluster, machine, timeoutMs);
    return { ...step, id: `off-${name}`, disrupts, commits: true };
  });
}
