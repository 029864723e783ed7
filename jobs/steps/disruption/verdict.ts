import type { Machine } from '../../../src/config/inventory.ts';
import type { Datastore } from '../../../src/distros/distribution.ts';
import { isHealthy, judge, majorityOf, type Verdict, votersOf } from '../../../src/etcd/quorum.ts';
import { type EtcdView, memberOnNode } from '../../../src/etcd/view.ts';
import type { MicrovmState } from '../../../src/nix/microvm.ts';

/** What is known about a machine that is about to restart. */
export interface Evidence {
  machine: Pick<Machine, 'name' | 'cluster' | 'node' | 'host' | 'role'>;
  vm: Pick<MicrovmState, 'isStopped' | 'unit'>;
  etcd: EtcdView;
  /** As read inside the machine. Absent if it couldn't be. */
  datastore?: Datastore;
  isEtcdNode: boolean;
  isApiUp: boolean;
  configuredServers: number;
}

export function isDown(vm: Evidence['vm']): boolean {
  return vm.isStopped || vm.unit === 'activating/auto-restart';
}

/**
 * The quorum rules for restarting a machine, including the cases in which etcd can't speak for it.
 * Nothing means that the guest has no part in the datastore.
 */
export function restartVerdict(evidence: Evidence): Verdict | undefined {
  const { machine, etcd, datastore } = evidence;
  const member = memberOnNode(etcd, machine.node);
  if (!member && machine.role !== 'server' && !evidence.isEtcdNode) return undefined;

  const verdict = judge(etcd, { action: 'restart', targets: member ? [member.id] : [] });
  const allow = (decision: 'safe' | 'downtime', reason: string): Verdict => {
    const rule = decision === 'safe' ? 'no-vote-lost' : 'inherent-downtime';
    return { ...verdict, decision, rule, reason, remedy: undefined, order: ['restart'] };
  };
  const stopIt = `If ${machine.name} is broken, stop microvm@${machine.name} on ${machine.host}: a stopped guest can always be deployed.`;

  if (isDown(evidence.vm)) return allow('safe', `${machine.name} is down, so starting it can only help.`);
  if (member) {
    const isUnseen = verdict.decision === 'refused' && member.condition === 'unknown';
    return isUnseen ? { ...verdict, remedy: `${verdict.remedy} ${stopIt}` } : verdict;
  }
  if (datastore === 'sqlite')
    return allow('downtime', `k3s runs on SQLite, so the API is down until ${machine.name} is back.`);
  if (datastore === 'none' || etcd.stoppedNodes.includes(machine.node)) {
    return allow('safe', `No etcd member is running on ${machine.name}.`);
  }
  if (etcd.members.length > 0 && etcd.members.every(({ host }) => host !== undefined)) {
    return allow('safe', `Every etcd member is on another machine than ${machine.name}.`);
  }
  if (etcd.members.length === 0 && !evidence.isApiUp && evidence.configuredServers <= 2) {
    return allow(
      'downtime',
      `Neither etcd nor the API answers. If they do run, they stop until ${machine.name} is back.`,
    );
  }
  const reason =
    etcd.members.length === 0
      ? 'No etcd member answers.'
      : `Can't tell which etcd member is on ${machine.name}.`;
  return { ...verdict, reason, remedy: `${verdict.remedy} ${stopIt}` };
}

/** Whether this server coming back would give a cluster that is down its quorum. */
export function wouldRestoreQuorum({ machine, etcd, configuredServers }: Evidence): boolean {
  if (machine.role !== 'server') return false;
  if (etcd.members.length === 0) return configuredServers === 1;
  const voters = votersOf(etcd.members);
  return (
    voters.filter(({ status, node }) => status || node === machine.node).length >= majorityOf(voters.length)
  );
}

/** Downtime that a restart may cost for a minute, a stop would cost for good. */
function stopVerdict(evidence: Evidence): Verdict | undefined {
  const verdict = restartVerdict(evidence);
  if (verdict?.decision !== 'downtime') return verdict;
  const member = memberOnNode(evidence.etcd, evidence.machine.node);
  if (member) return judge(evidence.etcd, { action: 'stop', targets: [member.id] });
  const reason = `The cluster would be down for as long as ${evidence.machine.name} is.`;
  return { ...verdict, decision: 'refused', rule: 'majority-must-remain', reason };
}

/** Too few voters answer to elect a leader, and the API agrees that there is no quorum. So nobody is voting. */
function isSeenNotToVote({ etcd, isApiUp }: Evidence): boolean {
  const voters = votersOf(etcd.members);
  const answering = voters.filter(({ status }) => status).length;
  return answering > 0 && answering < majorityOf(voters.length) && !etcd.quorumProven && !isApiUp;
}

/** A server that has just booted may get its vote between the guard's look and the stop. */
function joiningVerdict({ machine, vm, etcd }: Evidence): Verdict | undefined {
  const voters = votersOf(etcd.members);
  const isJoining =
    machine.role === 'server' && !isDown(vm) && !voters.some(({ node }) => node === machine.node);
  if (!isJoining || voters.length === 0 || voters.filter(isHealthy).length >= majorityOf(voters.length + 1))
    return undefined;
  const reason = `${machine.name} may be joining etcd, which would then have no quorum without it.`;
  return {
    ...judge(etcd, { action: 'stop', targets: [] }),
    rule: 'majority-must-remain',
    reason,
    remedy: undefined,
  };
}

/**
 * One verdict for each cluster with a part of its datastore among these machines. Each may be safe to take down
 * alone, and the lot not. In an undo, a machine that is seen not to vote is a repair, and no guard blocks that.
 */
export function verdictsFor(
  action: 'restart' | 'stop',
  all: Evidence[],
  undoing?: 'cancel' | 'refusal' | 'failure',
): (Verdict & { cluster: string })[] {
  const judged = all.filter((evidence) => !(undoing && isSeenNotToVote(evidence)));
  const alone = (evidence: Evidence): Verdict | undefined => {
    if (action === 'restart') return restartVerdict(evidence);
    // After a failure, its gates have given it all the time that joining takes.
    return (undoing === 'cancel' ? joiningVerdict(evidence) : undefined) ?? stopVerdict(evidence);
  };
  return [...new Set(judged.map(({ machine }) => machine.cluster))].flatMap((cluster) => {
    const own = judged.filter(({ machine }) => machine.cluster === cluster);
    const targets = own.flatMap(({ etcd, machine, vm }) =>
      isDown(vm) ? [] : (memberOnNode(etcd, machine.node)?.id ?? []),
    );
    const verdicts = [
      ...(own[0] && targets.length > 1 ? [judge(own[0].etcd, { action, targets })] : []),
      ...own.flatMap((evidence) => alone(evidence) ?? []),
    ];
    const worst =
      verdicts.find(({ decision }) => decision === 'refused') ??
      verdicts.find(({ decision }) => decision === 'downtime') ??
      verdicts[0];
    return worst ? [{ ...worst, cluster }] : [];
  });
}
