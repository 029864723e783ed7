import { readBootId } from '../../../src/distros/distribution.ts';
import { done, skipped } from '../../../src/runs/api/runbook.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import { uncordonNode } from '../../steps/drain/cordon.ts';
import { describeDrain, drainConsequences } from '../../steps/drain/facts.ts';
import { type Build, describeCommit } from '../../steps/nix/build.ts';
import { copyRunner, keepRunners } from '../../steps/nix/copy.ts';
import { stopGuest } from '../../steps/nix/guest-power.ts';
import {
  observeReplacement,
  passHealthGates,
  type Replacement,
  takeOutOfService,
  wantedFrom,
} from '../../steps/nix/replace-runner.ts';
import { describeClosure, hostActivationWarning } from '../../steps/nix/replacement-plan.ts';
import { beforeRestart, restartOn } from '../../steps/nix/restart-guest.ts';
import type { Step } from '../../world.ts';
import type { Candidate } from './candidate.ts';
import { recordPromotion, startServer } from './joining.ts';
import { hasJoined, unlessOutside } from './leftovers.ts';
import type { Method } from './method.ts';

function awaitSsh(machine: string, timeoutMs: number): Step {
  return {
    id: 'await-ssh',
    title: `Wait for ${machine} to answer on SSH`,
    effect: 'read',
    timeoutMs,
    act: ({ world }) => readBootId(world.machine(machine)).then(() => done(`${machine} answers on SSH`)),
  };
}

function stopAgain({ subject }: Replacement, candidate: Candidate): Step {
  return {
    ...stopGuest(subject),
    guard: async (step) =>
      (await hasJoined(step, candidate)) ? skipped('it has joined etcd by itself') : undefined,
  };
}

/** An earlier runner may be an agent's, and no rollback must put a voter on that. */
function forgetEarlierRunners(guest: string, { runner, flake }: Build): Step {
  return {
    id: 'record',
    title: 'Note the runner',
    effect: 'read',
    async act({ world }) {
      await deploymentsOf(world.config, guest).write({
        runners: [{ runner, commit: flake.commit, at: Date.now() }],
      });
      return skipped();
    },
  };
}

/** A microVM guest, which takes its role from the flake. A stopped one is booted first, to get at its disk. */
export function byRunner(build: Build, bootTimeoutMs: number): Method<Replacement> {
  return {
    observe: (context, { machine }) => observeReplacement(context, machine, wantedFrom(build)),
    describe: (facts) => ({
      blocks: [
        describeCommit(build.flake),
        ...facts.warnings.map((warning) => `⚠️ ${warning}`),
        ...hostActivationWarning(facts),
        ...describeClosure(facts),
        ...(facts.drain ? [{ heading: 'Pods' }, ...describeDrain(facts.drain)] : []),
      ],
      boundTo: [
        facts.previous,
        build.runner,
        facts.node?.uid,
        facts.drain && drainConsequences(facts.drain),
        facts.warnings,
      ],
    }),
    steps(facts, candidate, clear) {
      const { subject, previous } = facts;
      const ship = [copyRunner(subject, build.runner), keepRunners(subject, build.runner, previous)];
      const restart = restartOn(facts, build.runner);
      if (!candidate.inside)
        return [
          ...ship,
          restart,
          awaitSsh(subject.guest, bootTimeoutMs),
          ...clear,
          recordPromotion(candidate),
          startServer(candidate),
        ];
      return [
        ...ship,
        ...takeOutOfService({ ...facts, verdict: undefined, memberId: undefined }),
        ...clear,
        { ...recordPromotion(candidate), guard: (step) => unlessOutside(step, candidate) },
        restart,
      ];
    },
    finish: (facts, gates) => [
      ...passHealthGates({ ...facts, gates }, build.runner, beforeRestart),
      ...(facts.node && (facts.drain || facts.liftsCordon)
        ? [uncordonNode(facts.node, facts.liftsCordon ? 'anyone' : 'ours')]
        : []),
      forgetEarlierRunners(facts.subject.guest, build),
    ],
    warnings: hostActivationWarning,
    recovery: (facts, candidate, hasBegun) => [
      ...(hasBegun('restart') ? [stopAgain(facts, candidate)] : []),
      ...(hasBegun('cordon') && facts.node ? [uncordonNode(facts.node)] : []),
    ],
  };
}
