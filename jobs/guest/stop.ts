import { z } from 'zod';
import { listed } from '../../src/common/blocks.ts';
import { Refusal } from '../../src/common/errors.ts';
import { judge, type Verdict } from '../../src/etcd/quorum.ts';
import { memberOnNode } from '../../src/etcd/view.ts';
import { type Plan, retryThenRefuse } from '../../src/runs/api/runbook.ts';
import { hasChangeBegun } from '../../src/ssh/change.ts';
import { deploymentsOf } from '../../src/state/deployments.ts';
import {
  factsFrom,
  identityOf,
  type MachineFacts,
  type Observation,
  observeMachine,
} from '../steps/disruption/observe.ts';
import { slipwayPartOn } from '../steps/disruption/own-machine.ts';
import { restartVerdict } from '../steps/disruption/verdict.ts';
import { describeDrain, drainConsequences } from '../steps/drain/facts.ts';
import { describeInterruption, quorumRefusal, requireAllowed } from '../steps/etcd/quorum.ts';
import { stopGuest } from '../steps/nix/guest-power.ts';
import { putRunnerBack, takeOutOfService } from '../steps/nix/replace-runner.ts';
import { lastLook } from '../steps/nix/restart-guest.ts';
import { clusterLock, hostLock, type Runbook, type Step, type World } from '../world.ts';

/** Downtime that a restart may cost for a minute, a stop would cost for good. */
function stopVerdict(seen: Observation): Verdict | undefined {
  const verdict = restartVerdict(seen);
  if (verdict?.decision !== 'downtime') return verdict;
  const member = memberOnNode(seen.etcd, seen.guest.node);
  if (member) return judge(seen.etcd, { action: 'stop', targets: [member.id] });
  return {
    ...verdict,
    decision: 'refused',
    rule: 'majority-must-remain',
    reason: `The cluster would be down for as long as ${seen.guest.name} is.`,
  };
}

async function observe(world: World, guest: string): Promise<MachineFacts | null> {
  const seen = await observeMachine(world, guest);
  if (seen.vm.isStopped) return null;
  const resident = await slipwayPartOn(world.config, identityOf(seen));
  if (resident) throw new Refusal(`${resident} runs on ${guest}, and could not start it again.`);
  const verdict = stopVerdict(seen);
  return { ...(await factsFrom(world, seen)), verdict: verdict && requireAllowed(verdict) };
}

function plan({ subject, verdict, drain, skipped, node, memberId }: MachineFacts): Plan {
  return {
    blocks: [
      { heading: `Stop ${subject.guest} on ${subject.host}?` },
      ...(verdict ? describeInterruption(verdict) : []),
      ...(drain ? describeDrain(drain) : []),
      ...listed('Skipped:', skipped),
      `It stays off until /guest start, or until ${subject.host} boots or is switched.`,
    ],
    label: 'Confirm stop',
    locks: [clusterLock(subject.cluster), hostLock(subject.host)],
    disturbs: [subject.node],
    boundTo: [subject, node?.uid, memberId, verdict?.toleratedAfter, drain && drainConsequences(drain)],
  };
}

function stop(facts: MachineFacts): Step {
  const { guest, host } = facts.subject;
  const plain = stopGuest(facts.subject);
  return {
    ...plain,
    commits: true,
    async guard(step) {
      if (await hasChangeBegun(step.world.machine(host), step.changeId)) return undefined;
      const verdict = stopVerdict(await observeMachine(step.world, guest));
      return verdict?.decision === 'refused'
        ? retryThenRefuse(quorumRefusal(verdict))
        : await lastLook(step, facts);
    },
    async act(step) {
      const file = deploymentsOf(step.world.config, guest);
      await file.write({ runners: [], ...(await file.read()), stoppedBy: step.runId });
      return await plain.act(step);
    },
  };
}

export const guestStop: Runbook<{ guest: string }> = {
  name: 'guest-stop',
  version: 1,
  kind: 'change',
  input: z.object({ guest: z.string() }),
  title: ({ guest }) => `Stop ${guest}`,

  async run(run, { guest }) {
    const { facts } = await run.phase<MachineFacts | null>({
      id: 'stop',
      observe: ({ world }) => observe(world, guest),
      plan: (seen) => (seen ? plan(seen) : undefined),
      steps: (seen) => (seen ? [...takeOutOfService(seen), stop(seen)] : []),
      recovery: (seen, hasBegun) => (seen ? putRunnerBack(seen, hasBegun) : []),
    });
    return {
      blocks: facts
        ? [
            `${guest} is stopped. To start it${facts.drain ? ', and lift its cordon' : ''}:`,
            { code: `/guest start guest:${guest}` },
          ]
        : [`${guest} is stopped already. Nothing to do.`],
      result: { guest, changed: facts !== null },
    };
  },
};
