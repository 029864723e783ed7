import { Failure } from '../../../src/common/errors.ts';
import { isHealthy } from '../../../src/etcd/quorum.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import { powerOff } from '../../../src/nix/nixos.ts';
import { done, type Memo, type Outcome, retry, skipped, warned } from '../../../src/runs/api/runbook.ts';
import type { PoweredMachine } from '../../../src/state/shutdowns.ts';
import { bringDown } from '../../steps/change-on.ts';
import type { MemberRef } from '../../steps/etcd/observe.ts';
import { agreedLeader, transferLeadership } from '../../steps/etcd/quorum.ts';
import { stopGuest } from '../../steps/nix/guest-power.ts';
import type { Step, StepContext } from '../../world.ts';
import { bootIdIfUp } from '../power/presence.ts';
import type { Shutdown } from './facts.ts';

/** Only a leader is sure to hold every write. Nothing if `last` leads, or if there is no quorum to hand over with. */
async function makeLead(step: StepContext, last: MemberRef): Promise<Outcome | undefined> {
  const cluster = step.world.cluster(last.cluster);
  const view = await cluster.etcd.observe();
  const [from, to] = [agreedLeader(view), view.members.find(({ id }) => id === last.id)];
  return from && to && from !== to && isHealthy(to)
    ? await transferLeadership(step, cluster, from, to)
    : undefined;
}

function handOverTo(last: MemberRef, beforeMachine: string): Step {
  return {
    id: `lead-before-${beforeMachine}`,
    title: `Make ${last.label} etcd's leader`,
    effect: 'reversible',
    async guard({ world }) {
      const leader = agreedLeader(await world.cluster(last.cluster).etcd.observe());
      return leader && leader.id !== last.id ? undefined : skipped();
    },
    act: async (step) => (await makeLead(step, last)) ?? skipped(),
  };
}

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
    commits: true,
    timeoutMs,
    async act(step) {
      if (step.recall(wasTold) && (await isSilent(step))) return done(`Powered off ${name}`);
      const now = await bootIdIfUp(step.world, name);
      if (!now) return retry(`${name} does not answer on SSH`);
      if (now !== bootId)
        throw new Failure(`${name} has booted again since the plan. Power it off yourself.`);
      await step.remember(wasTold, true);
      await bringDown(step, name, 'Powering off', powerOff(step.world.machine(name), bootId));
      return retry(`${name} is shutting down`);
    },
    async onTimeout(step, reason) {
      if (await isSilent(step)) return warned('it fell silent before it was told to. Check that it is off');
      throw new Failure(reason);
    },
  };
}

/** The typed confirmation of the plan stands for the quorum rules here: the downtime is the point. */
export function powerOffAll({ cluster, machines, last }: Shutdown, timeoutMs: number): Step[] {
  const [first] = machines;
  return machines.flatMap((machine) => [
    ...(last && (machine === first || machine.role === 'server') && machine.node !== last.label
      ? [handOverTo(last, machine.name)]
      : []),
    machine.isGuest
      ? {
          ...stopGuest({ guest: machine.name, host: machine.host }),
          id: `off-${machine.name}`,
          commits: true,
        }
      : powerOffMetal(cluster, machine, timeoutMs),
  ]);
}
