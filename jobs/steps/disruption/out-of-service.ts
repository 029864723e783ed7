import type { Disruption } from '../../../src/runs/api/index.ts';
import { done, skipped } from '../../../src/runs/api/index.ts';
import type { Step } from '../../world.ts';
import { liftUndoCordon } from '../drain/again.ts';
import { cordonNode, mentionOthersCordon } from '../drain/cordon.ts';
import type { DrainFacts } from '../drain/facts.ts';
import { emptyNode, undoDrain } from '../drain/index.ts';
import type { ClusterNode } from '../drain/node.ts';
import { isServerUpgrade, snapshotBefore, type VersionChange } from '../nix/versions.ts';
import { awaitOthers } from '../others/await.ts';
import { forEachMachine } from '../scoped.ts';
import { recordWorkloads } from '../workloads/record.ts';
import { awaitWorkloads, awaitWorkloadsInUndo, type Disturbance } from '../workloads/wait.ts';
import { askAboutUnmatched } from './node-match.ts';
import type { MachineFacts } from './observe.ts';

// The one way to take machines out of service, and to return them to it.

interface Serving {
  subject: { name: string; cluster: string; node?: string };
  node?: ClusterNode;
  /** Absent when there will be no drain. */
  drain?: DrainFacts;
  unmatched?: string;
  version?: VersionChange;
}

export function disruptionOf(action: 'restart' | 'stop', machines: MachineFacts[]): Disruption {
  return {
    action,
    machines: machines.map(({ identity, node, vm }) => ({
      ...identity,
      nodeUid: node?.uid,
      runner: vm.booted,
    })),
  };
}

/** Asks the disruption guard early, so that a refusal or a hand-over comes before any pod has moved. */
export function checkQuorum(disrupts: Disruption): Step {
  return {
    id: 'check-quorum',
    title: "Check etcd's quorum",
    effect: 'read',
    disrupts,
    act: async () => done("Checked etcd's quorum"),
  };
}

const disturbanceOf = ({ subject, node, drain }: Serving): Disturbance[] =>
  node ? [{ machine: subject.name, target: node, drain }] : [];

/** The first step, so that its undo comes last: by then the node is back, and its workloads can be. */
function beginOutage(machine: Serving): Step[] {
  const { subject, node, drain } = machine;
  const afterUndo = [
    liftUndoCordon(subject.node ?? subject.name),
    ...(node && drain ? [mentionOthersCordon(node)] : []),
    ...disturbanceOf(machine).map(awaitWorkloadsInUndo),
  ];
  const nothingToNote: Step = {
    id: 'record-workloads',
    title: 'Note its workloads',
    effect: 'read',
    act: async () => skipped(),
  };
  return [{ ...(node ? recordWorkloads(node, drain !== undefined) : nothingToNote), undo: afterUndo }];
}

interface Outage {
  /** Whether `returnToService` follows in this phase. If not, the workloads are waited for here. */
  comesBack: boolean;
  /** The coming disruption, if etcd has a part in it. */
  quorum?: Disruption;
  /** For an admin's button that gives up on a stuck drain. */
  skipLabel?: string;
  /** The physical machine, if that goes down too. */
  host?: string;
}

/** All are cordoned before any is drained, or their pods would only move next door. */
export function takeOutOfService(
  machines: Serving[],
  { comesBack, quorum, skipLabel, host }: Outage,
): Step[] {
  const upgrades = machines
    .map(({ version }) => version)
    .filter(isServerUpgrade)
    .filter(({ hasEtcd }) => hasEtcd);
  const firstOfEach = new Map(
    upgrades.map((change) => [change.cluster, { ...change, subject: { name: change.cluster } }]),
  );
  return [
    ...(machines.length > 0
      ? [
          awaitOthers(
            machines.map(({ subject }) => subject),
            host,
          ),
        ]
      : []),
    ...forEachMachine(machines, ({ subject, unmatched }) =>
      unmatched ? [askAboutUnmatched(subject.name, unmatched)] : [],
    ),
    ...(quorum ? [checkQuorum(quorum)] : []),
    ...forEachMachine([...firstOfEach.values()], snapshotBefore),
    ...forEachMachine(machines, beginOutage),
    ...forEachMachine(machines, ({ node, drain }) =>
      node && drain && !drain.staysInPlace ? [cordonNode(node)] : [],
    ),
    ...forEachMachine(machines, ({ node, drain }) =>
      node && drain ? emptyNode(node, drain, skipLabel) : [],
    ),
    ...forEachMachine(machines, (machine) =>
      comesBack || !machine.drain || machine.drain.isSilent ? [] : disturbanceOf(machine).map(awaitWorkloads),
    ),
  ];
}

/**
 * The machines have passed their gates, so trouble from here on is no reason to roll them back. All take pods again
 * before any workload is waited for, since some can run nowhere else.
 */
export function returnToService(machines: (Serving & { liftsCordon?: boolean })[]): Step[] {
  const steps = [
    ...forEachMachine(machines, ({ node, drain, liftsCordon }) =>
      node && (drain || liftsCordon) ? undoDrain(node, drain, liftsCordon ? 'anyone' : 'ours') : [],
    ),
    ...forEachMachine(machines, (machine) => disturbanceOf(machine).map(awaitWorkloads)),
  ];
  return steps.map((step) => ({ ...step, commits: true, makesSafe: true }));
}
