import { OutcomeUnknown, Refusal } from '../../../src/common/errors.ts';
import { SECOND } from '../../../src/common/time.ts';
import { containerIdsOf } from '../../../src/kube/node-agents.ts';
import { replaced } from '../../../src/kube/nodes.ts';
import { shortPath } from '../../../src/nix/closure.ts';
import { pointCurrentAt, readMicrovm, stopAndUninstall } from '../../../src/nix/microvm.ts';
import {
  done,
  type Memo,
  type Outcome,
  retry,
  retryThenRefuse,
  skipped,
} from '../../../src/runs/api/runbook.ts';
import { hasChangeBegun } from '../../../src/ssh/change.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { Step, StepContext } from '../../world.ts';
import { changeOn } from '../change-on.ts';
import { type MachineFacts, type Observation, observeMachine } from '../disruption/observe.ts';
import { restartVerdict } from '../disruption/verdict.ts';
import { describeInterruption, handOverIfLeading, quorumRefusal } from '../etcd/quorum.ts';
import type { BeforeRestart, Subject } from '../gates/checks.ts';
import { bootOn } from './guest-power.ts';

export const beforeRestart: Memo<BeforeRestart> = { key: 'before-restart' };
export const beforeRollback: Memo<BeforeRestart> = { key: 'before-rollback' };

export async function recordBefore(
  step: StepContext,
  memo: Memo<BeforeRestart>,
  seen: Observation,
): Promise<void> {
  const seconds = await step.world.machine(seen.guest.host).output('Reading the clock', sh`date +%s`);
  await step.remember(memo, {
    at: Number(seconds) * SECOND,
    invocationId: seen.vm.invocationId,
    bootId: seen.node?.status.nodeInfo.bootID ?? seen.bootId,
    containerIds: seen.node && containerIdsOf(seen.pods),
  });
}

async function hasRestartedOn(
  step: StepContext,
  { guest, host }: Subject,
  runner: string,
  memo: Memo<BeforeRestart>,
): Promise<boolean> {
  const before = step.recall(memo);
  if (!before) return false;
  const vm = await readMicrovm(step.world.machine(host), guest);
  return !vm.hasJob && vm.booted === runner && vm.invocationId !== before.invocationId;
}

export function checkQuorum(facts: MachineFacts): Step {
  return {
    id: 'check-quorum',
    title: "Check etcd's quorum",
    effect: 'read',
    async act({ world }) {
      const verdict = restartVerdict(await observeMachine(world, facts.subject.guest));
      return verdict?.decision === 'refused'
        ? retryThenRefuse(quorumRefusal(verdict))
        : done("Checked etcd's quorum");
    },
  };
}

/** A drain can take an hour, so everything that the restart rests on is looked at once more. */
export async function lastLook(step: StepContext, facts: MachineFacts): Promise<Outcome | undefined> {
  const { guest, node, cluster } = facts.subject;
  const seen = await observeMachine(step.world, guest);
  if (facts.node && seen.isApiUp && seen.node?.metadata.uid !== facts.node.uid) throw replaced(facts.node);
  if (seen.vm.booted && facts.vm.booted && seen.vm.booted !== facts.vm.booted) {
    throw new Refusal(
      `Something else has restarted ${guest} on ${shortPath(seen.vm.booted)} since the plan was made.`,
    );
  }
  const verdict = restartVerdict(seen);
  if (verdict?.decision === 'refused') return retryThenRefuse(quorumRefusal(verdict));
  if (verdict?.decision === 'downtime' && facts.verdict?.decision !== 'downtime') {
    await step.confirm('downtime', {
      blocks: [
        { heading: `Restart ${guest}?` },
        'etcd has changed since the plan.',
        ...describeInterruption(verdict),
      ],
      label: 'Confirm restart',
      boundTo: verdict.reason,
      typed: guest,
    });
  }
  if (await handOverIfLeading(step, step.world.cluster(cluster), seen.etcd, facts.memberId))
    return retry(`${node} was leading etcd again`);
  await recordBefore(step, beforeRestart, seen);
  return undefined;
}

export function restartOn(facts: MachineFacts, runner: string): Step {
  const { subject } = facts;
  const hasBegun = (step: StepContext): Promise<boolean> =>
    hasChangeBegun(step.world.machine(subject.host), step.changeId);
  return {
    id: 'restart',
    title: `Restart ${subject.guest} on ${shortPath(runner)}`,
    effect: 'reversible',
    isDone: (step) => hasRestartedOn(step, subject, runner, beforeRestart),
    guard: async (step) => ((await hasBegun(step)) ? undefined : await lastLook(step, facts)),
    async act(step) {
      await bootOn(step, subject, runner);
      return done(`Restarted ${subject.guest} on ${shortPath(runner)}`);
    },
  };
}

/** No quorum rule is asked here: putting back what this run broke is always allowed. */
export function restoreRunner(
  { subject, memberId, vm: original }: MachineFacts,
  previous: string | undefined,
): Step {
  const { guest, host, cluster } = subject;
  return {
    id: 'restore',
    title: previous ? `Restore ${guest} to ${shortPath(previous)}` : `Stop ${guest} again`,
    effect: 'reversible',
    isDone: async (step) =>
      previous !== undefined && (await hasRestartedOn(step, subject, previous, beforeRollback)),
    async act(step) {
      const machine = step.world.machine(host);
      // Waits for a restart that is still under way, and shuts out one that has yet to arrive.
      await changeOn(step, host, 'Fencing', sh`true`, '.fence');
      if (!previous) {
        await changeOn(step, host, `Stopping ${guest}`, stopAndUninstall(machine, guest));
        if (!(await readMicrovm(machine, guest)).isStopped)
          throw new OutcomeUnknown(`${guest} is still running.`);
        return done(`Stopped ${guest}, which was not installed before`);
      }
      if (!(await hasChangeBegun(machine, step.changeId))) {
        const vm = await readMicrovm(machine, guest);
        if (vm.isRunning && vm.invocationId === step.recall(beforeRestart)?.invocationId) {
          if (vm.current === original.current) return skipped(`${guest} was never restarted`);
          await changeOn(
            step,
            host,
            'Undoing the swap',
            pointCurrentAt(machine, guest, original.current ?? previous),
            '.swap',
          );
          return done(`Undid the swap; ${guest} was never restarted`);
        }
        const seen = await observeMachine(step.world, guest);
        await handOverIfLeading(step, step.world.cluster(cluster), seen.etcd, memberId).catch(
          () => undefined,
        );
        await recordBefore(step, beforeRollback, seen);
      }
      await bootOn(step, subject, previous);
      return done(`Restored ${guest} to ${shortPath(previous)}. That restores the system, not the data`);
    },
  };
}
