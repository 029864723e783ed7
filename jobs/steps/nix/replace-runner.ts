import { Failure } from '../../../src/common/errors.ts';
import { type ClosureDiff, diffClosures } from '../../../src/nix/closure.ts';
import { readBakedRunner } from '../../../src/nix/microvm.ts';
import { hasStorePath } from '../../../src/nix/nix.ts';
import type { StepRecord } from '../../../src/runs/api/record.ts';
import type { Memo } from '../../../src/runs/api/runbook.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import type { Context, Step, World } from '../../world.ts';
import {
  factsFrom,
  identityOf,
  type MachineFacts,
  observeMachine,
  ownFailureOf,
} from '../disruption/observe.ts';
import { checkOwnMachine } from '../disruption/own-machine.ts';
import { cordonNode, uncordonForWaitingPods, uncordonNode } from '../drain/cordon.ts';
import { confirmNewLosses, drainNode } from '../drain/evict.ts';
import { moveLeaderAway, requireAllowed } from '../etcd/quorum.ts';
import type { BeforeRestart } from '../gates/checks.ts';
import { passGates, stillFailing, unitLog } from '../gates/index.ts';
import type { Build } from './build.ts';
import { copyRunner, keepRunners } from './copy.ts';
import { recordDeployment } from './deployments.ts';
import { beforeRestart, beforeRollback, checkQuorum, restartOn, restoreRunner } from './restart-guest.ts';
import { checkSecondCluster, checkSecondClusterAsInstalled } from './second-cluster.ts';

/** The runner to boot: one just built, or one that is on the host already. */
export type Wanted =
  | { runner: string; build: Build }
  | { runner: string; build?: undefined; verb: 'Start' | 'Restart' | 'Roll back' };

export interface Replacement extends MachineFacts {
  wanted: Wanted;
  /** The way back: what is booted, or for a stopped guest, what would boot. Absent if that is not in the store. */
  previous?: string;
  /** The runner that was built is booted already, and the guest is healthy. */
  isCurrent: boolean;
  diff?: ClosureDiff;
  /** What the host's next activation would install. */
  bakedRunner?: string;
  /** `/guest stop` left it cordoned, and that is lifted once it is well. */
  liftsCordon: boolean;
  warnings: string[];
}

export const wantedFrom = (build: Build): Wanted => ({ runner: build.runner, build });

export async function diffAgainst(
  world: World,
  host: string,
  previous: string,
  { runner, build }: Wanted,
): Promise<ClosureDiff> {
  const machine = world.machine(host);
  return diffClosures(
    ...(await Promise.all([
      world.nix.closure(previous, machine),
      world.nix.closure(runner, build && !build.isOnHost ? undefined : machine),
    ])),
  );
}

export async function observeReplacement(
  context: Context,
  guest: string,
  wanted: Wanted,
): Promise<Replacement> {
  const { world } = context;
  const seen = await observeMachine(world, guest);
  const host = world.machine(seen.guest.host);
  const installed = seen.vm.booted ?? seen.vm.current;
  const [facts, bakedRunner, isInStore, history] = await Promise.all([
    factsFrom(world, seen),
    readBakedRunner(host, guest),
    installed !== undefined && hasStorePath(host, installed),
    deploymentsOf(world.config, guest).read(),
  ]);
  const previous = isInStore ? installed : undefined;
  const isCurrent = wanted.build !== undefined && seen.vm.booted === wanted.runner && !ownFailureOf(facts);
  const liftsCordon = history?.stoppedBy !== undefined && history.stoppedBy === facts.node?.cordonedBy;
  const replacement: Replacement = {
    ...facts,
    wanted,
    previous,
    bakedRunner,
    isCurrent,
    liftsCordon,
    warnings: [],
  };
  if (isCurrent) return replacement;

  if (facts.verdict) requireAllowed(facts.verdict);
  const warnings = await Promise.all([
    wanted.build
      ? checkSecondCluster(world, seen, wanted.build, installed !== undefined)
      : checkSecondClusterAsInstalled(context, seen),
    checkOwnMachine(world.config, identityOf(seen)),
  ]);
  return {
    ...replacement,
    diff:
      previous && previous !== wanted.runner
        ? await diffAgainst(world, seen.guest.host, previous, wanted)
        : undefined,
    warnings: warnings.filter((warning) => warning !== undefined),
  };
}

export function takeOutOfService(facts: MachineFacts): Step[] {
  const { subject, verdict, memberId, node, drain } = facts;
  return [
    ...(verdict ? [checkQuorum(facts)] : []),
    ...(memberId ? [moveLeaderAway({ cluster: subject.cluster, id: memberId, label: subject.node })] : []),
    ...(node && drain
      ? [cordonNode(node), confirmNewLosses(node, drain), drainNode(node, drain, 'may-be-skipped')]
      : []),
  ];
}

export function passHealthGates(
  { subject, gates, node, drain }: MachineFacts,
  runner: string | undefined,
  since: Memo<BeforeRestart>,
): Step[] {
  const configured = gates.filter(({ check }) => check.kind === 'configured');
  const builtIn = gates.filter((gate) => !configured.includes(gate));
  return [
    ...passGates(subject, builtIn, runner, since),
    ...(node && drain && configured.length > 0 ? [uncordonForWaitingPods(node)] : []),
    ...passGates(subject, configured, runner, since),
  ];
}

/** From the runner being on the host to the guest being back in service. */
export function restartOnRunner(facts: Replacement): Step[] {
  const { subject, wanted, previous, node, drain, liftsCordon } = facts;
  if (facts.isCurrent) return [];
  return [
    ...takeOutOfService(facts),
    restartOn(facts, wanted.runner),
    ...passHealthGates(facts, wanted.runner, beforeRestart),
    // The guest has passed its gates: trouble from here on is no reason to roll it back.
    ...(node && (drain || liftsCordon)
      ? [{ ...uncordonNode(node, liftsCordon ? 'anyone' : 'ours'), commits: true }]
      : []),
    recordDeployment(subject.guest, { runner: wanted.runner, commit: wanted.build?.flake.commit }, previous),
  ];
}

export function replaceRunner(facts: Replacement): Step[] {
  const { subject, wanted, previous } = facts;
  if (facts.isCurrent) return [];
  return [
    ...(wanted.build ? [copyRunner(subject, wanted.runner)] : []),
    keepRunners(subject, wanted.runner, previous),
    ...restartOnRunner(facts),
  ];
}

export function putRunnerBack(
  facts: MachineFacts & Pick<Replacement, 'previous'>,
  hasBegun: (stepId: string) => boolean,
): Step[] {
  const { previous, node } = facts;
  return [
    ...(hasBegun('restart') ? [restoreRunner(facts, previous)] : []),
    ...(hasBegun('restart') && previous ? passHealthGates(facts, previous, beforeRollback) : []),
    ...(hasBegun('cordon') && node ? [uncordonNode(node)] : []),
  ];
}

/** A guest that failed its own gates before and still does was not rolled back, and is no success either. */
export async function requireRecovered(
  world: World,
  { gates, subject }: MachineFacts,
  steps: StepRecord[],
): Promise<string[]> {
  const failing = stillFailing(gates, steps);
  const ailment = failing.find(({ gate }) => gate.isOwn && !gate.isBeyondRepair);
  if (!ailment) return failing.map(({ reason }) => reason);
  throw new Failure(
    `${subject.guest} was restarted, and is still unhealthy: ${ailment.reason}, so it was not rolled back.`,
    { details: await unitLog(world, subject) },
  );
}
