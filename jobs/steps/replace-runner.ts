import { type ClosureDiff, diffClosures } from '../../src/hosts/closure.ts';
import { readBakedRunner } from '../../src/hosts/microvm.ts';
import { hasStorePath } from '../../src/hosts/nix.ts';
import { ipAddressesOf } from '../../src/kube/nodes.ts';
import type { Memo } from '../../src/runs/runbook.ts';
import type { Step, World } from '../world.ts';
import type { Build } from './build-runner.ts';
import { cordonNode, uncordonForWaitingPods, uncordonNode } from './cordon.ts';
import { confirmNewLosses, drainNode } from './drain.ts';
import type { BeforeRestart } from './gate-checks.ts';
import { passGates } from './gates.ts';
import { ailmentOf, factsFrom, type GuestFacts, lookAtGuest } from './observe-guest.ts';
import { checkOwnMachine } from './own-machine.ts';
import { moveLeaderAway, requireAllowed } from './quorum.ts';
import { beforeRestart, beforeRollback, checkQuorum, restartOn, restoreRunner } from './restart-guest.ts';
import { checkSecondCluster } from './second-cluster.ts';
import { copyRunner, keepRunners } from './ship-runner.ts';

export interface Replacement extends GuestFacts {
  build: Build;
  /** The way back: what is booted, or for a stopped guest, what would boot. Absent if that is not in the store. */
  previous?: string;
  /** The new runner is booted already, and the guest is healthy. */
  isCurrent: boolean;
  diff?: ClosureDiff;
  /** What the host's next activation would install. */
  bakedRunner?: string;
  warnings: string[];
}

export async function observeReplacement(world: World, guest: string, build: Build): Promise<Replacement> {
  const seen = await lookAtGuest(world, guest);
  const host = world.machine(seen.guest.host);
  const installed = seen.vm.booted ?? seen.vm.current;
  const [facts, bakedRunner, isInStore] = await Promise.all([
    factsFrom(world, seen),
    readBakedRunner(host, guest),
    installed !== undefined && hasStorePath(host, installed),
  ]);
  const previous = isInStore ? installed : undefined;
  const isCurrent = seen.vm.booted === build.runner && !ailmentOf(facts);
  const replacement: Replacement = { ...facts, build, previous, bakedRunner, isCurrent, warnings: [] };
  if (isCurrent) return replacement;

  if (facts.verdict) requireAllowed(facts.verdict);
  const warnings = await Promise.all([
    checkSecondCluster(world, seen, build, installed !== undefined),
    checkOwnMachine(world.config, {
      name: guest,
      bootIds: [seen.bootId, seen.node?.status.nodeInfo.bootID],
      addresses: [seen.guest.address ?? guest, ...ipAddressesOf(seen.node)],
    }),
  ]);
  const closures =
    previous &&
    (await Promise.all([
      world.nix.closure(previous, host),
      world.nix.closure(build.runner, build.isOnHost ? host : undefined),
    ]));
  return {
    ...replacement,
    diff: closures ? diffClosures(...closures) : undefined,
    warnings: warnings.filter((warning) => warning !== undefined),
  };
}

function takeOutOfService(facts: GuestFacts): Step[] {
  const { subject, verdict, memberId, node, drain } = facts;
  return [
    ...(verdict ? [checkQuorum(facts)] : []),
    ...(memberId ? [moveLeaderAway({ cluster: subject.cluster, id: memberId, label: subject.node })] : []),
    ...(node && drain
      ? [cordonNode(node), confirmNewLosses(node, drain), drainNode(node, drain, 'may-be-skipped')]
      : []),
  ];
}

function passHealthGates(
  { subject, gates, node, drain }: GuestFacts,
  runner: string,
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

export function replaceRunner(facts: Replacement): Step[] {
  const { subject, build, previous, node, drain } = facts;
  if (facts.isCurrent) return [];
  return [
    copyRunner(subject, build.runner),
    keepRunners(subject, build.runner, previous),
    ...takeOutOfService(facts),
    restartOn(facts, build.runner),
    ...passHealthGates(facts, build.runner, beforeRestart),
    // The guest has passed its gates: trouble with the uncordon is no reason to roll it back.
    ...(node && drain ? [{ ...uncordonNode(node), commits: true }] : []),
  ];
}

export function putRunnerBack(facts: Replacement, hasBegun: (stepId: string) => boolean): Step[] {
  const { previous, node } = facts;
  return [
    ...(hasBegun('restart') ? [restoreRunner(facts, previous)] : []),
    ...(hasBegun('restart') && previous ? passHealthGates(facts, previous, beforeRollback) : []),
    ...(hasBegun('cordon') && node ? [uncordonNode(node)] : []),
  ];
}
