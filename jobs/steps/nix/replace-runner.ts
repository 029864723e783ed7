import { Failure } from '../../../src/common/errors.ts';
import { capitalise } from '../../../src/common/format.ts';
import { hostRisksWith } from '../../../src/etcd/quorum.ts';
import { type ClosureDiff, diffClosures } from '../../../src/nix/closure.ts';
import { readBakedRunner } from '../../../src/nix/microvm.ts';
import { hasStorePath } from '../../../src/nix/nix.ts';
import type { StepRecord, Touch } from '../../../src/runs/api/index.ts';
import { skipped } from '../../../src/runs/api/index.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import { removalOf } from '../../../src/state/removals.ts';
import type { Context, Step, World } from '../../world.ts';
import {
  factsFrom,
  type MachineFacts,
  observeMachine,
  ownFailureOf,
  withVersion,
} from '../disruption/observe.ts';
import { disruptionOf, returnToService, takeOutOfService } from '../disruption/out-of-service.ts';
import { requireAllowed } from '../etcd/quorum.ts';
import { passGatesWithoutRestart } from '../gates/lease.ts';
import { passHealthGates, stillFailing } from '../gates/pass.ts';
import { workloadsNotBack } from '../workloads/wait.ts';
import type { Build } from './build.ts';
import { copyRunner, keepRunners } from './copy.ts';
import { historyOf, nameRelease, notingWayBack, recordDeployment, releaseOf } from './deployments.ts';
import { quoteBootLog } from './logs.ts';
import { hasWayBack, restartOn } from './restart-guest.ts';
import { downgradeIn, failedBefore } from './runner-warnings.ts';
import { checkSecondCluster, checkSecondClusterAsInstalled } from './second-cluster.ts';
import { type GuardOptions, guardVersions, versionWarnings } from './versions.ts';

/** The runner to boot: one just built, or one that is on the host already. */
export type Wanted =
  | { runner: string; build: Build }
  | { runner: string; build?: undefined; verb: 'Start' | 'Restart' | 'Roll back' };

export interface Replacement extends MachineFacts {
  wanted: Wanted;
  /** The way back: what is booted, or for a stopped guest, what would boot. Absent if that is not in the store. */
  previous?: string;
  /** What to call the two, where their commits are known. */
  releases: { wanted?: string; previous?: string };
  /** The runner that was built is booted already, and the guest is healthy. */
  isCurrent: boolean;
  /** The lost run whose cordon it has. That is lifted once it is well, since nothing else would. */
  lostCordoner?: string;
  diff?: ClosureDiff;
  /** What the host's next activation would install. */
  bakedRunner?: string;
  /** Apart from the other warnings, since going back is the very point of a rollout's undo. */
  downgrade: string[];
  warnings: string[];
}

export const wantedFrom = (build: Build): Wanted => ({ runner: build.runner, build });

export async function diffAgainst(
  world: World,
  host: string,
  previous: string | undefined,
  { runner, build }: Wanted,
): Promise<ClosureDiff> {
  const machine = world.ssh(host);
  return diffClosures(
    ...(await Promise.all([
      previous ? world.nix.closure(previous, machine) : [],
      world.nix.closure(runner, build && !build.isOnHost ? undefined : machine),
    ])),
  );
}

export async function observeReplacement(
  context: Context,
  guest: string,
  wanted: Wanted,
  { isAhead, asServer }: GuardOptions = {},
): Promise<Replacement> {
  const { world } = context;
  const seen = await observeMachine(world, guest);
  const host = world.ssh(seen.machine.host);
  const installed = seen.vm.booted ?? seen.vm.current;
  const [facts, bakedRunner, isInStore, history] = await Promise.all([
    factsFrom(world, seen),
    readBakedRunner(host, guest),
    installed !== undefined && hasStorePath(host, installed),
    historyOf(world, guest),
  ]);
  const previous = isInStore ? installed : undefined;
  const isCurrent = wanted.build !== undefined && seen.vm.booted === wanted.runner && !ownFailureOf(facts);
  const cordoner = facts.node?.cordonedBy;
  const lostCordoner = cordoner && (await world.client.lost.includes(cordoner)) ? cordoner : undefined;
  const replacement: Replacement = {
    ...facts,
    lostCordoner,
    liftsCordon: facts.liftsCordon || lostCordoner !== undefined,
    wanted,
    previous,
    releases: {
      wanted: wanted.build ? nameRelease(wanted.build.flake) : releaseOf(history, wanted.runner),
      previous: releaseOf(history, previous),
    },
    bakedRunner,
    isCurrent,
    downgrade: [],
    warnings: [],
  };
  if (isCurrent) return replacement;

  // A deploy must note its way back, so a damaged record is refused before the plan.
  if (wanted.build) await deploymentsOf(world.config, guest).read();
  if (facts.verdict) requireAllowed(facts.verdict);
  const warning = await (wanted.build
    ? checkSecondCluster(world, seen, wanted.build, installed !== undefined)
    : checkSecondClusterAsInstalled(context, seen));
  const changes =
    previous !== wanted.runner || asServer
      ? await diffAgainst(world, seen.machine.host, previous, wanted)
      : undefined;
  const diff = previous && previous !== wanted.runner ? changes : undefined;
  const { version } = withVersion(world, facts, changes, asServer);
  if (!isAhead) await guardVersions(world, [[version]]);
  const { cluster, role } = seen.machine;
  const joins = role === 'server' && !facts.memberId;
  return {
    ...replacement,
    version,
    diff,
    downgrade: await downgradeIn(world, {
      machine: guest,
      cluster,
      from: previous,
      diff,
      commit: wanted.build?.flake.commit,
    }),
    warnings: [
      ...(warning ? [warning] : []),
      ...versionWarnings(version),
      ...(await failedBefore(world, guest, wanted.runner)),
      ...(joins ? hostRisksWith(seen.etcd.members, seen.machine) : []),
    ],
  };
}

export function takeGuestOutOfService(facts: MachineFacts, action: 'restart' | 'stop'): Step[] {
  return takeOutOfService([facts], {
    comesBack: action === 'restart',
    quorum: facts.verdict && disruptionOf(action, [facts]),
    skipLabel: `${capitalise(action)} without drain`,
  });
}

/** It is a Node again, whatever was done to it before. */
function forgetRemoval({ subject: { cluster, node } }: MachineFacts): Step {
  return {
    id: 'forget-removal',
    title: 'Note that it is in the cluster',
    effect: 'read',
    act: ({ world }) =>
      removalOf(world.config, cluster, node)
        .remove()
        .then(() => skipped()),
  };
}

/** Its host has started it since `/guest stop`, or a lost run has, and only their cordon is left. */
export const isOnlyCordoned = ({ isCurrent, liftsCordon }: Replacement): boolean => isCurrent && liftsCordon;

/** From the runner being on the host to the guest being back in service. */
export function restartOnRunner(facts: Replacement): Step[] {
  const { subject, wanted, previous } = facts;
  const record = recordDeployment(
    subject.name,
    { runner: wanted.runner, commit: wanted.build?.flake.commit, subject: wanted.build?.flake.subject },
    previous,
  );
  if (isOnlyCordoned(facts))
    return [
      ...passGatesWithoutRestart({ ...facts, drain: undefined }),
      record,
      ...returnToService([{ ...facts, drain: undefined }]),
    ];
  if (facts.isCurrent) return [];
  const restart = restartOn(facts, wanted.runner);
  return [
    ...takeGuestOutOfService(facts, 'restart'),
    wanted.build ? notingWayBack(restart, subject.name, wanted.runner, previous) : restart,
    ...passHealthGates(facts, {
      runner: wanted.runner,
      asks: previous === wanted.runner || !hasWayBack(facts, wanted.runner),
    }),
    record,
    ...(wanted.build ? [forgetRemoval(facts)] : []),
    ...returnToService([facts]),
  ];
}

export function replaceRunner(facts: Replacement): Step[] {
  const { subject, wanted, previous } = facts;
  if (facts.isCurrent) return restartOnRunner(facts);
  return [
    ...(wanted.build ? [copyRunner(subject, wanted.runner)] : []),
    keepRunners(subject, wanted.runner, previous, wanted.build !== undefined),
    ...restartOnRunner(facts),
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
  if (!ailment) return [...failing.map(({ reason }) => reason), ...workloadsNotBack(steps)];
  throw new Failure(
    `${subject.name} was restarted, and is still unhealthy: ${ailment.reason}${ailment.gate.failingBefore ? ', so it was not rolled back' : ''}.`,
    { details: await quoteBootLog(world, subject) },
  );
}

export const touchesGuest = ({ subject }: MachineFacts): Touch[] => [{ machine: subject.name }];
