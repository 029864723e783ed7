import { type Block, listed } from '../../../src/common/blocks.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { judge, type Verdict } from '../../../src/etcd/quorum.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import { replaced, requireSameBoot } from '../../../src/kube/nodes.ts';
import {
  done,
  type Memo,
  type Outcome,
  type Plan,
  retry,
  retryThenRefuse,
} from '../../../src/runs/api/runbook.ts';
import { clusterLock, hostLock, type Step, type StepContext, type World } from '../../world.ts';
import { cordonNode } from '../drain/cordon.ts';
import { describeDrain, drainConsequences, requireDrainable } from '../drain/facts.ts';
import { emptyNode, returnNode, undoDrain } from '../drain/index.ts';
import {
  describeInterruption,
  handOverIfLeading,
  moveLeaderAway,
  quorumRefusal,
  requireAllowed,
} from '../etcd/quorum.ts';
import type { BeforeRestart } from '../gates/checks.ts';
import { beforeRestart, recordBefore } from '../nix/restart-guest.ts';
import { requireOpen } from '../open.ts';
import { scoped, within } from '../scoped.ts';
import { factsFrom, identityOf, type MachineFacts, type Observation, observeMachine } from './observe.ts';
import { checkOwnMachine } from './own-machine.ts';
import { isDown, restartVerdict } from './verdict.ts';

/** Machines on one physical host that go down together: some of its guests, and itself if it is a Node. */
export interface Outage {
  host: string;
  bootId: string;
  members: MachineFacts[];
  /** One for each cluster that has an etcd member among them. */
  verdicts: Verdict[];
  warnings: string[];
}

/** For the gates of a machine that is switched without a reboot: nothing of its own has to be new. */
export const noRestart: Memo<BeforeRestart> = { key: 'no-restart' };

/** Each one may be safe to restart alone, and the lot not. */
function jointVerdicts(observations: Observation[]): Verdict[] {
  return [...new Set(observations.map(({ guest }) => guest.cluster))].flatMap((cluster) => {
    const own = observations.filter(({ guest }) => guest.cluster === cluster);
    const single = own.flatMap((seen) => restartVerdict(seen) ?? []);
    const targets = own.flatMap(({ etcd, guest, vm }) =>
      isDown(vm) ? [] : (memberOnNode(etcd, guest.node)?.id ?? []),
    );
    const all =
      own[0] && targets.length > 1 ? [judge(own[0].etcd, { action: 'restart', targets }), ...single] : single;
    return (
      all.find(({ decision }) => decision === 'refused') ??
      all.find(({ decision }) => decision === 'downtime') ??
      all[0] ??
      []
    );
  });
}

const lookAtAll = (world: World, names: string[]): Promise<Observation[]> =>
  Promise.all(names.map((name) => observeMachine(world, name)));

/** A run belongs to one cluster, but a host can carry guests of several, and each one's owner has a say. */
async function requireEveryClusterOpen(world: World, observations: Observation[]): Promise<void> {
  const clusters = [...new Set(observations.map(({ guest }) => guest.cluster))];
  if (clusters.length > 1) await requireOpen(world, clusters, 'it has a guest on this host');
}

export async function observeOutage(
  world: World,
  host: string,
  names: string[],
  isReboot: boolean,
): Promise<Outage> {
  const [observations, bootId] = await Promise.all([
    lookAtAll(world, names),
    readBootId(world.machine(host)),
  ]);
  await requireEveryClusterOpen(world, observations);
  const itself = observations.find(({ guest }) => !guest.isGuest)?.node;
  requireSameBoot(host, bootId, itself);
  const verdicts = jointVerdicts(observations).map(requireAllowed);
  const identities = [
    ...observations.map(identityOf),
    ...(isReboot
      ? [{ name: host, bootIds: [bootId], addresses: [world.machine(host).settings.address] }]
      : []),
  ];
  const warnings = await Promise.all(identities.map((identity) => checkOwnMachine(world.config, identity)));
  const members = await Promise.all(observations.map((seen) => factsFrom(world, seen)));
  for (const { drain } of members) if (drain) requireDrainable(drain);
  return {
    host,
    bootId,
    members,
    verdicts,
    warnings: [...new Set(warnings.filter((warning) => warning !== undefined))],
  };
}

export const hasDowntime = ({ verdicts }: Pick<Outage, 'verdicts'>): boolean =>
  verdicts.some(({ decision }) => decision === 'downtime');

export function disturbedBy(outage: Outage): string[] {
  return hasDowntime(outage) ? ['*'] : outage.members.map(({ subject }) => subject.node);
}

/** `own` is what the command itself has to say, and to be bound to. */
export function planOutage(outage: Outage, own: { blocks: Block[]; label: string; boundTo: unknown }): Plan {
  const { host, members, verdicts, warnings } = outage;
  const failing = members.flatMap(({ gates }) => gates.flatMap(({ failingBefore }) => failingBefore ?? []));
  return {
    blocks: [
      ...own.blocks,
      ...warnings.map((warning) => `⚠️ ${warning}`),
      ...(verdicts.length > 0 ? [{ heading: 'etcd' }, ...verdicts.flatMap(describeInterruption)] : []),
      ...members.flatMap(({ subject, drain, skipped }) =>
        drain || skipped.length > 0
          ? [
              { heading: subject.guest },
              ...(drain ? describeDrain(drain) : []),
              ...listed('Skipped:', skipped),
            ]
          : [],
      ),
      ...listed({ heading: 'Failing already' }, [...new Set(failing)]),
    ],
    label: own.label,
    typed: hasDowntime(outage) ? host : undefined,
    locks: [...new Set(members.map(({ subject }) => clusterLock(subject.cluster))), hostLock(host)],
    disturbs: disturbedBy(outage),
    boundTo: {
      own: own.boundTo,
      bootId: outage.bootId,
      members: members.map(({ subject, vm, node, memberId, drain }) => [
        subject.guest,
        vm.booted,
        node?.uid,
        memberId,
        drain && drainConsequences(drain),
      ]),
      quorum: verdicts.map(({ decision, toleratedAfter }) => [decision, toleratedAfter]),
      warnings,
    },
  };
}

function quorumObjection(outage: Outage, observations: Observation[]): Outcome | undefined {
  const bad = jointVerdicts(observations).find(
    ({ decision }) => decision === 'refused' || (decision === 'downtime' && !hasDowntime(outage)),
  );
  return bad && retryThenRefuse(quorumRefusal(bad));
}

const namesIn = ({ members }: Outage): string[] => members.map(({ subject }) => subject.guest);

/** Just before they go down. It also notes what each looked like, so that its gates know what is stale. */
export async function lastLookAtOutage(step: StepContext, outage: Outage): Promise<Outcome | undefined> {
  const observations = await lookAtAll(step.world, namesIn(outage));
  const objection = quorumObjection(outage, observations);
  if (objection) return objection;
  for (const [index, seen] of observations.entries()) {
    const { node, memberId } = outage.members[index] ?? {};
    if (node && seen.isApiUp && seen.node?.metadata.uid !== node.uid) throw replaced(node);
    if (
      !hasDowntime(outage) &&
      (await handOverIfLeading(step, step.world.cluster(seen.guest.cluster), seen.etcd, memberId))
    )
      return retry(`${seen.guest.name} was leading etcd again`);
    await recordBefore(within(seen.guest.name, step), beforeRestart, seen);
  }
  return undefined;
}

export function forEachMember(
  { members }: Pick<Outage, 'members'>,
  stepsFor: (member: MachineFacts) => Step[],
): Step[] {
  return members.flatMap((member) => scoped(member.subject.guest, stepsFor(member)));
}

/** All are cordoned before any is drained, or their pods would only move next door. */
export function takeAllOutOfService(outage: Outage, drainTimeoutMs: number): Step[] {
  const quorum: Step = {
    id: 'check-quorum',
    title: "Check etcd's quorum",
    effect: 'read',
    act: async ({ world }) =>
      quorumObjection(outage, await lookAtAll(world, namesIn(outage))) ?? done("Checked etcd's quorum"),
  };
  return [
    ...(outage.verdicts.length > 0 ? [quorum] : []),
    ...forEachMember(outage, ({ subject, memberId }) =>
      memberId ? [moveLeaderAway({ cluster: subject.cluster, id: memberId, label: subject.node })] : [],
    ),
    ...forEachMember(outage, ({ node, drain }) => (node && drain ? [cordonNode(node)] : [])),
    ...forEachMember(outage, ({ node, drain }) =>
      node && drain ? emptyNode(node, drain, drainTimeoutMs).filter(({ id }) => id !== 'cordon') : [],
    ),
  ];
}

export function returnAllToService(outage: Outage): Step[] {
  return forEachMember(outage, ({ node, drain }) => (node && drain ? returnNode(node, drain) : []));
}

export function refillAll(outage: Outage, hasBegun: (stepId: string) => boolean): Step[] {
  return forEachMember(outage, ({ subject, node, drain }) =>
    node && drain ? undoDrain(node, drain, (id) => hasBegun(`${subject.guest}/${id}`)) : [],
  );
}
