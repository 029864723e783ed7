import { type Block, bullets, listed } from '../../../src/common/blocks.ts';
import { count } from '../../../src/common/format.ts';
import { describeSizeChange, shortPath } from '../../../src/nix/closure.ts';
import type { Plan } from '../../../src/runs/api/runbook.ts';
import { clusterLock, hostLock } from '../../world.ts';
import { ownFailureOf } from '../disruption/observe.ts';
import { describeDrain, drainConsequences } from '../drain/facts.ts';
import { describeInterruption } from '../etcd/quorum.ts';
import { describeCommit } from './build.ts';
import type { Replacement } from './replace-runner.ts';

export function hostActivationWarning({ subject, wanted, bakedRunner }: Replacement): string[] {
  if (!bakedRunner || bakedRunner === wanted.runner) return [];
  return [
    `⚠️ The next boot or activation of ${subject.host} puts ${subject.guest} back on ${shortPath(bakedRunner)}. ${wanted.build ? `To keep this one: /host switch ${subject.host}` : ''}`,
  ];
}

export function describeClosure({
  diff,
  previous,
  wanted,
  vm,
}: Pick<Replacement, 'diff' | 'previous' | 'wanted' | 'vm'>): Block[] {
  if (previous === wanted.runner) return [`It boots ${shortPath(previous)} again.`];
  if (!diff || !previous)
    return [`First install of ${shortPath(wanted.runner)}: there is no runner to go back to.`];
  return [
    { heading: `Against the ${vm.booted ? 'booted' : 'installed'} runner` },
    `${shortPath(previous)} → ${shortPath(wanted.runner)}, ${describeSizeChange(diff)}`,
    ...bullets(diff.changes, 6),
    ...(diff.rebuilt.length > 0
      ? [`• ${count(diff.rebuilt.length, 'path')} rebuilt at the same version`]
      : []),
  ];
}

function describeSafetyNet({ gates, previous, skipped }: Replacement): Block[] {
  const failing = [...new Set(gates.flatMap(({ failingBefore }) => failingBefore ?? []))];
  const guarding = gates.filter(({ failingBefore }) => !failingBefore).length;
  return [
    ...listed({ heading: 'Skipped' }, skipped),
    ...listed({ heading: 'Failing already, so no cause for a rollback' }, failing),
    ...(previous && guarding > 0 ? ['', `If a gate fails, it goes back to ${shortPath(previous)}.`] : []),
  ];
}

/** Warnings come first, since the end of a long message is what gets cut. */
export function planReplacement(facts: Replacement): Plan | undefined {
  const { subject, wanted, verdict, drain, node } = facts;
  if (facts.isCurrent) return undefined;
  const { build } = wanted;
  const isRestart = build !== undefined && facts.vm.booted === wanted.runner;
  const verb = wanted.build ? (isRestart ? 'Restart' : 'Deploy') : wanted.verb;
  const hasDowntime = verdict?.decision === 'downtime';
  const blocks: Block[] = [
    { heading: `${verb} ${subject.guest} on ${subject.host}?` },
    ...(build ? [describeCommit(build.flake)] : []),
    ...facts.warnings.map((warning) => `⚠️ ${warning}`),
    ...(hasDowntime ? describeInterruption(verdict) : []),
    ...(isRestart
      ? [`This runner is already booted, but the guest is unhealthy: ${ownFailureOf(facts)}.`]
      : describeClosure(facts)),
    ...(drain ? [{ heading: 'Pods' }, ...describeDrain(drain)] : []),
    ...(node?.wasCordoned && !facts.liftsCordon ? [`${node.name} is cordoned already, and stays so.`] : []),
    { heading: 'etcd' },
    ...(verdict?.order.includes('move-leader') ? [`${subject.guest} leads, and hands over first.`] : []),
    ...(!verdict
      ? ['No effect: it is not a member.']
      : hasDowntime
        ? ['Down during the restart.']
        : describeInterruption(verdict)),
    ...describeSafetyNet(facts),
    ...hostActivationWarning(facts),
  ];
  return {
    blocks,
    label: `Confirm ${verb.toLowerCase().replace(' ', '')}`,
    typed: hasDowntime ? subject.guest : undefined,
    locks: [clusterLock(subject.cluster), hostLock(subject.host)],
    disturbs: [hasDowntime ? '*' : subject.node],
    boundTo: {
      subject,
      commit: build?.flake.commit,
      runners: [facts.previous, wanted.runner],
      node: node?.uid,
      member: facts.memberId,
      quorum: verdict && [verdict.decision, verdict.toleratedAfter],
      drain: drain && drainConsequences(drain),
      unguarded: facts.gates.flatMap(({ id, failingBefore }) => (failingBefore ? id : [])),
      warnings: facts.warnings,
    },
  };
}
