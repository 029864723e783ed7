import { type Block, bullets, listed } from '../../../src/common/blocks.ts';
import { count } from '../../../src/common/format.ts';
import { describePaths } from '../../../src/nix/closure.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { isBroken, ownFailureOf } from '../disruption/observe.ts';
import { describeDrain, drainConsequences } from '../drain/plan.ts';
import { describeInterruption } from '../etcd/quorum.ts';
import { describeCommit } from './build.ts';
import { isOnlyCordoned, type Replacement } from './replace-runner.ts';
import { isServerUpgrade } from './versions.ts';

export function hostActivationWarning({ subject, wanted, bakedRunner }: Replacement): string[] {
  if (!bakedRunner || bakedRunner === wanted.runner) return [];
  const cure = wanted.build ? ' Switch the host afterwards to keep it.' : '';
  return [`⚠️ The next boot or activation of ${subject.host} reverts ${subject.name}.${cure}`];
}

export function describeClosure({
  diff,
  previous,
  wanted,
  vm,
}: Pick<Replacement, 'diff' | 'previous' | 'wanted' | 'vm'>): Block[] {
  if (previous === wanted.runner) return ['It boots the same release again.'];
  if (!diff || !previous)
    return ['First install: there is no runner to go back to.', describePaths(wanted.runner)];
  return [
    { heading: `Against the ${vm.booted ? 'booted' : 'installed'} runner` },
    ...bullets(diff.changes, 6),
    ...(diff.rebuilt.length > 0
      ? [`• ${count(diff.rebuilt.length, 'path')} rebuilt at the same version`]
      : []),
    describePaths(wanted.runner, { from: previous, diff }),
  ];
}

function describeSafetyNet(facts: Replacement): Block[] {
  const { gates, previous, releases, skipped, wanted, vm } = facts;
  const wayBack =
    previous && !vm.isStopped
      ? `it goes back to ${releases.previous ?? 'the release that it runs now'}`
      : 'it is stopped again';
  const onFailure =
    previous === wanted.runner ? 'you are asked, since there is no earlier runner to go back to' : wayBack;
  const failing = [...new Set(gates.flatMap(({ failingBefore }) => failingBefore ?? []))];
  const guarding = gates.filter(({ failingBefore }) => !failingBefore).length;
  return [
    ...listed({ heading: 'Skipped' }, skipped),
    ...listed({ heading: 'Failing already, so no cause for a rollback' }, failing),
    // A server's new minor has a warning of its own.
    ...(guarding > 0 && !isServerUpgrade(facts.version) ? ['', `If a gate fails, ${onFailure}.`] : []),
  ];
}

export function planReplacement(facts: Replacement): Plan | undefined {
  const { subject, wanted, verdict, drain, node, lostCordoner } = facts;
  if (isOnlyCordoned(facts))
    return {
      blocks: [
        { heading: `Uncordon ${subject.name}?` },
        `It runs, but still has the cordon of ${lostCordoner ? `the lost run ${lostCordoner}` : '/guest stop'}. It is gated, and not restarted.`,
      ],
      label: 'Confirm uncordon',
      isRepair: true,
      boundTo: [subject, node?.uid, wanted.runner],
    };
  if (facts.isCurrent) return undefined;
  const { build } = wanted;
  const isRestart = build !== undefined && facts.vm.booted === wanted.runner;
  const verb = wanted.build ? (isRestart ? 'Restart' : 'Deploy') : wanted.verb;
  const hasDowntime = verdict?.decision === 'downtime';
  const blocks: Block[] = [
    { heading: `${verb} ${subject.name} on ${subject.host}?` },
    ...(build
      ? [describeCommit(build.flake)]
      : facts.releases.wanted
        ? [`It boots ${facts.releases.wanted}.`]
        : []),
    ...[...facts.downgrade, ...facts.warnings].map((warning) => `⚠️ ${warning}`),
    ...(hasDowntime ? describeInterruption(verdict) : []),
    ...(isRestart
      ? [`This runner is already booted, but the guest is unhealthy: ${ownFailureOf(facts)}.`]
      : describeClosure(facts)),
    ...(drain ? [{ heading: 'Pods' }, ...describeDrain(drain)] : []),
    ...(node?.wasCordoned && !facts.liftsCordon ? [`${node.name} is cordoned already, and stays so.`] : []),
    ...(lostCordoner ? [`The cordon of the lost run ${lostCordoner} is lifted once it is well.`] : []),
    { heading: 'etcd' },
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
    isRepair: isBroken(facts) && facts.vm.current !== undefined,
    typed: hasDowntime ? subject.name : undefined,
    downtimeIn: hasDowntime ? [subject.cluster] : [],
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
      warnings: [...facts.downgrade, ...facts.warnings],
    },
  };
}
