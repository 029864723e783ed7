import { type Block, bullets, listed } from '../../src/common/blocks.ts';
import { count, truncate } from '../../src/common/format.ts';
import { describeSizeChange, shortPath } from '../../src/hosts/closure.ts';
import type { Plan } from '../../src/runs/runbook.ts';
import { clusterLock, hostLock } from '../world.ts';
import { describeDrain, drainConsequences } from './drain-facts.ts';
import { ailmentOf } from './observe-guest.ts';
import { describeInterruption } from './quorum.ts';
import type { Replacement } from './replace-runner.ts';

export function hostActivationWarning({ subject, build, bakedRunner }: Replacement): string[] {
  if (!bakedRunner || bakedRunner === build.runner) return [];
  return [
    `⚠️ The next boot or activation of ${subject.host} puts ${subject.guest} back on ${shortPath(bakedRunner)}. Switch ${subject.host} to ${build.flake.commit.slice(0, 7)} to keep this runner.`,
  ];
}

function describeClosure({ diff, previous, build, vm }: Replacement): Block[] {
  if (!diff || !previous)
    return [`First install of ${shortPath(build.runner)}: there is no runner to go back to.`];
  return [
    { heading: `Against the ${vm.booted ? 'booted' : 'installed'} runner` },
    `${shortPath(previous)} → ${shortPath(build.runner)}, ${describeSizeChange(diff)}`,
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
  const { subject, build, verdict, drain, node } = facts;
  if (facts.isCurrent) return undefined;
  const isRestart = facts.vm.booted === build.runner;
  const hasDowntime = verdict?.decision === 'downtime';
  const blocks: Block[] = [
    { heading: `${isRestart ? 'Restart' : 'Deploy'} ${subject.guest} on ${subject.host}?` },
    `${build.flake.commit.slice(0, 7)} ${truncate(build.flake.subject, 72)}`,
    ...facts.warnings.map((warning) => `⚠️ ${warning}`),
    ...(hasDowntime ? describeInterruption(verdict) : []),
    ...(isRestart
      ? [`This runner is already booted, but the guest is unhealthy: ${ailmentOf(facts)}.`]
      : describeClosure(facts)),
    ...(drain ? [{ heading: 'Pods' }, ...describeDrain(drain)] : []),
    ...(node?.wasCordoned ? [`${node.name} is cordoned already, and stays so.`] : []),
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
    label: isRestart ? 'Confirm restart' : 'Confirm deploy',
    typed: hasDowntime ? subject.guest : undefined,
    locks: [clusterLock(subject.cluster), hostLock(subject.host)],
    disturbs: [hasDowntime ? '*' : subject.node],
    boundTo: {
      subject,
      commit: build.flake.commit,
      runners: [facts.previous, build.runner],
      node: node?.uid,
      member: facts.memberId,
      quorum: verdict && [verdict.decision, verdict.toleratedAfter],
      drain: drain && drainConsequences(drain),
      unguarded: facts.gates.flatMap(({ id, failingBefore }) => (failingBefore ? id : [])),
      warnings: facts.warnings,
    },
  };
}
