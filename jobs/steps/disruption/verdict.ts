import type { Machine } from '../../../src/config/inventory.ts';
import type { Datastore } from '../../../src/distros/distribution.ts';
import { judge, majorityOf, type Verdict, votersOf } from '../../../src/etcd/quorum.ts';
import { type EtcdView, memberOnNode } from '../../../src/etcd/view.ts';
import type { MicrovmState } from '../../../src/nix/microvm.ts';

/** What is known about a guest that is about to restart. */
export interface Evidence {
  guest: Pick<Machine, 'name' | 'node' | 'host' | 'role'>;
  vm: Pick<MicrovmState, 'isStopped' | 'unit'>;
  etcd: EtcdView;
  /** As read inside the guest. Absent if it couldn't be. */
  datastore?: Datastore;
  isEtcdNode: boolean;
  isApiUp: boolean;
  configuredServers: number;
}

export function isDown(vm: Evidence['vm']): boolean {
  return vm.isStopped || vm.unit === 'activating/auto-restart';
}

/**
 * The quorum rules for restarting a guest, including the cases in which etcd can't speak for it.
 * Nothing means that the guest has no part in the datastore.
 */
export function restartVerdict(evidence: Evidence): Verdict | undefined {
  const { guest, etcd, datastore } = evidence;
  const member = memberOnNode(etcd, guest.node);
  if (!member && guest.role !== 'server' && !evidence.isEtcdNode) return undefined;

  const verdict = judge(etcd, { action: 'restart', targets: member ? [member.id] : [] });
  const allow = (decision: 'safe' | 'downtime', reason: string): Verdict => {
    const rule = decision === 'safe' ? 'no-vote-lost' : 'inherent-downtime';
    return { ...verdict, decision, rule, reason, remedy: undefined, order: ['restart'] };
  };
  const stopIt = `If ${guest.name} is broken, stop microvm@${guest.name} on ${guest.host}: a stopped guest can always be deployed.`;

  if (isDown(evidence.vm)) return allow('safe', `${guest.name} is down, so starting it can only help.`);
  if (member) {
    const isUnseen = verdict.decision === 'refused' && member.condition === 'unknown';
    return isUnseen ? { ...verdict, remedy: `${verdict.remedy} ${stopIt}` } : verdict;
  }
  if (datastore === 'sqlite')
    return allow('downtime', `k3s runs on SQLite, so the API is down until ${guest.name} is back.`);
  if (datastore === 'none' || etcd.stoppedNodes.includes(guest.node)) {
    return allow('safe', `No etcd member is running on ${guest.name}.`);
  }
  if (etcd.members.length > 0 && etcd.members.every(({ host }) => host !== undefined)) {
    return allow('safe', `Every etcd member is on another machine than ${guest.name}.`);
  }
  if (etcd.members.length === 0 && !evidence.isApiUp && evidence.configuredServers <= 2) {
    return allow(
      'downtime',
      `Neither etcd nor the API answers. If they do run, they stop until ${guest.name} is back.`,
    );
  }
  const reason =
    etcd.members.length === 0
      ? 'No etcd member answers.'
      : `Can't tell which etcd member is on ${guest.name}.`;
  return { ...verdict, reason, remedy: `${verdict.remedy} ${stopIt}` };
}

/** Whether this server coming back would give a cluster that is down its quorum. */
export function wouldRestoreQuorum({ guest, etcd, configuredServers }: Evidence): boolean {
  if (guest.role !== 'server') return false;
  if (etcd.members.length === 0) return configuredServers === 1;
  const voters = votersOf(etcd.members);
  return (
    voters.filter(({ status, node }) => status || node === guest.node).length >= majorityOf(voters.length)
  );
}
