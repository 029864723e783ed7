import { z } from 'zod';
import { listed } from '../../src/common/blocks.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { startGuest } from '../problems/buttons.ts';
import type { MachineFacts } from '../steps/disruption/observe.ts';
import { factsFrom, observeMachine } from '../steps/disruption/observe.ts';
import { disruptionOf } from '../steps/disruption/out-of-service.ts';
import { verdictsFor } from '../steps/disruption/verdict.ts';
import { describeDrain, drainConsequences } from '../steps/drain/plan.ts';
import { describeInterruption, requireAllowed } from '../steps/etcd/quorum.ts';
import { editHistory } from '../steps/nix/deployments.ts';
import { stopGuest } from '../steps/nix/guest-power.ts';
import { takeGuestOutOfService } from '../steps/nix/replace-runner.ts';
import { workloadsNotBack } from '../steps/workloads/wait.ts';
import type { Runbook, Step, World } from '../world.ts';

async function observe(world: World, guest: string): Promise<MachineFacts | null> {
  const seen = await observeMachine(world, guest);
  if (seen.vm.isStopped) return null;
  const [verdict] = verdictsFor('stop', [seen]).map(requireAllowed);
  return { ...(await factsFrom(world, seen)), verdict };
}

function plan({ subject, verdict, drain, skipped, node, memberId }: MachineFacts): Plan {
  return {
    blocks: [
      { heading: `Stop ${subject.name} on ${subject.host}?` },
      ...(verdict ? describeInterruption(verdict) : ["It has no etcd member, so etcd's leader stays."]),
      ...(drain ? describeDrain(drain) : []),
      ...listed('Skipped:', skipped),
      `It stays off until /guest start, or until ${subject.host} boots or is switched.`,
    ],
    label: 'Confirm stop',
    disturbs: [subject.node],
    boundTo: [subject, node?.uid, memberId, verdict?.toleratedAfter, drain && drainConsequences(drain)],
  };
}

function stopAndRecord(facts: MachineFacts): Step {
  const stop = stopGuest(facts.subject, disruptionOf('stop', [facts]));
  return {
    ...stop,
    commits: true,
    async act(step) {
      await editHistory(step.world, facts.subject.name, (history) => ({
        ...history,
        stoppedBy: step.runId,
        stoppedAt: Date.now(),
        stopper: step.requester.name,
      }));
      return await stop.act(step);
    },
  };
}

export const guestStop: Runbook<{ guest: string }> = {
  name: 'guest-stop',
  version: 2,
  kind: 'change',
  input: z.object({ guest: z.string() }),
  title: ({ guest }) => `Stop ${guest}`,

  async run(run, { guest }) {
    const { facts, steps } = await run.phase<MachineFacts | null>({
      id: 'stop',
      observe: ({ world }) => observe(world, guest),
      touches: () => [{ machine: guest }],
      plan: (seen) => (seen ? plan(seen) : undefined),
      steps: (seen) => (seen ? [...takeGuestOutOfService(seen, 'stop'), stopAndRecord(seen)] : []),
    });
    return {
      blocks: facts
        ? [
            `${guest} is stopped.${facts.drain ? ' Starting it lifts its cordon.' : ''}`,
            startGuest(guest),
            ...listed('⚠️ Not Ready again:', workloadsNotBack(steps)),
          ]
        : [`${guest} is stopped already. Nothing to do.`],
      result: { guest, changed: facts !== null },
    };
  },
};
