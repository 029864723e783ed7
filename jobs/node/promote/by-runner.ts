import { readBootId } from '../../../src/distros/distribution.ts';
import { done, skipped } from '../../../src/runs/api/index.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import { fenceOff } from '../../steps/change-on.ts';
import { returnToService } from '../../steps/disruption/out-of-service.ts';
import { describeDrain, drainConsequences } from '../../steps/drain/plan.ts';
import { passHealthGates } from '../../steps/gates/pass.ts';
import { type Build, describeCommit } from '../../steps/nix/build.ts';
import { copyRunner, keepRunners } from '../../steps/nix/copy.ts';
import {
  observeReplacement,
  type Replacement,
  takeGuestOutOfService,
  wantedFrom,
} from '../../steps/nix/replace-runner.ts';
import { describeClosure, hostActivationWarning } from '../../steps/nix/replacement-plan.ts';
import { restartOn, stopAgain } from '../../steps/nix/restart-guest.ts';
import type { Step } from '../../world.ts';
import { recordPromotion, startServer } from './joining.ts';
import { unlessOutside } from './leftovers.ts';
import type { Method } from './method.ts';

function awaitSsh(machine: string, timeoutMs: number): Step {
  return {
    id: 'await-ssh',
    title: `Wait for ${machine} to answer on SSH`,
    effect: 'read',
    timeoutMs,
    act: ({ world }) => readBootId(world.ssh(machine)).then(() => done(`${machine} answers on SSH`)),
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
    async observe(context, { machine, hostRisks }) {
      const facts = await observeReplacement(context, machine, wantedFrom(build), { asServer: true });
      return { ...facts, warnings: facts.warnings.filter((warning) => !hostRisks.includes(warning)) };
    },
    describe: (facts) => ({
      blocks: [
        describeCommit(build.flake),
        ...[...facts.downgrade, ...facts.warnings].map((warning) => `⚠️ ${warning}`),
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
      // No rollback boots an agent's runner on what may be a voter, so the way back is only ever to stop it.
      const restart = { ...restartOn(facts, build.runner), undo: [fenceOff(subject.host), stopAgain(facts)] };
      if (!candidate.inside)
        return [
          ...ship,
          restart,
          awaitSsh(subject.name, bootTimeoutMs),
          ...clear,
          recordPromotion(candidate),
          startServer(candidate),
        ];
      return [
        ...ship,
        ...takeGuestOutOfService({ ...facts, verdict: undefined }, 'restart'),
        ...clear,
        { ...recordPromotion(candidate), guard: (step) => unlessOutside(step, candidate) },
        restart,
      ];
    },
    finish: (facts, gates) => [
      ...passHealthGates({ ...facts, gates }, { runner: build.runner }),
      forgetEarlierRunners(facts.subject.name, build),
      ...returnToService([facts]),
    ],
    warnings: hostActivationWarning,
  };
}
