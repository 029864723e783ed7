import type { Disruption } from '../../../src/runs/api/index.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { Step } from '../../world.ts';
import { cordonNode } from '../drain/cordon.ts';
import type { DrainFacts } from '../drain/facts.ts';
import { emptyNode, undoDrain } from '../drain/index.ts';
import type { ClusterNode } from '../drain/node.ts';
import { forEachMachine } from '../scoped.ts';
import { askAboutUnmatched } from './node-match.ts';
import type { MachineFacts } from './observe.ts';

// The one way to take machines out of service, and to return them to it.

interface Serving {
  subject: { name: string };
  node?: ClusterNode;
  /** Absent when there will be no drain. */
  drain?: DrainFacts;
  unmatched?: string;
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

/**
 * All are cordoned before any is drained, or their pods would only move next door. `quorum` is the coming disruption,
 * if etcd has a part in it. `skipLabel` is for an admin's button that gives up on a stuck drain.
 */
export function takeOutOfService(
  machines: Serving[],
  { quorum, skipLabel }: { quorum?: Disruption; skipLabel?: string } = {},
): Step[] {
  return [
    ...forEachMachine(machines, ({ subject, unmatched }) =>
      unmatched ? [askAboutUnmatched(subject.name, unmatched)] : [],
    ),
    ...(quorum ? [checkQuorum(quorum)] : []),
    ...forEachMachine(machines, ({ node, drain }) =>
      node && drain && !drain.staysInPlace ? [cordonNode(node)] : [],
    ),
    ...forEachMachine(machines, ({ node, drain }) =>
      node && drain ? emptyNode(node, drain, skipLabel) : [],
    ),
  ];
}

/** The machines have passed their gates, so trouble from here on is no reason to roll them back. */
export function returnToService(machines: (Serving & { liftsCordon?: boolean })[]): Step[] {
  const steps = forEachMachine(machines, ({ node, drain, liftsCordon }) =>
    node && (drain || liftsCordon) ? undoDrain(node, drain, liftsCordon ? 'anyone' : 'ours') : [],
  );
  return steps.map((step) => ({ ...step, commits: true, makesSafe: true }));
}
