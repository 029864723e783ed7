import { type Block, listed, listedInFull } from '../../src/common/blocks.ts';
import { count } from '../../src/common/format.ts';
import type { Machine } from '../../src/config/inventory.ts';
import { isHealthy } from '../../src/etcd/quorum.ts';
import type { EtcdView } from '../../src/etcd/view.ts';
import { listNodes } from '../../src/kube/nodes.ts';
import { isTrue } from '../../src/kube/objects.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import type { Cluster } from '../world.ts';
import type { MachineFacts } from './disruption/observe.ts';
import { describeStranded, drainConsequences, podsMoving, warnOfThin } from './drain/plan.ts';
import { vmLabel } from './drain/vm-fates.ts';
import type { Gate } from './gates/index.ts';

// What a rollout, an update and a cluster reboot share: one plan, and then one machine at a time.

/** `boots` are the runner and the system that a reboot brings up. */
export type Turn = MachineFacts & { warnings?: string[]; boots?: (string | undefined)[] };

/** Followers, the etcd leader, the workers, and last the guests that are no Nodes. */
export function inRolloutOrder(machines: Machine[], view: EtcdView): Machine[] {
  const leader = view.members.find((member) => member.leader)?.node;
  const rank = ({ role, node }: Machine): number =>
    role === 'server' ? Number(node === leader) : role === 'agent' ? 2 : 3;
  return machines.toSorted(
    (a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, 'en', { numeric: true }),
  );
}

/** What the one confirmation covers, beyond what the steps destroy. */
export function termsOf(machines: Turn[]): string[] {
  const terms = machines.flatMap((facts) => {
    const { subject, vm, node, memberId, verdict, gates, skipped, drain, boots, warnings = [] } = facts;
    const own = [
      JSON.stringify([vm.booted, node?.uid, memberId, verdict?.decision, boots]),
      ...skipped,
      ...(drain ? drainConsequences(drain) : []),
      ...gates.flatMap(({ id, failingBefore }) => (failingBefore ? `unguarded ${id}` : [])),
    ];
    return [...own.map((term) => `${subject.name} ${term}`), ...warnings];
  });
  return [...new Set(terms)].sort();
}

export function describeRisks(machines: Turn[]): Block[] {
  const all = (pick: (facts: Turn) => string[]): string[] => [...new Set(machines.flatMap(pick))];
  return [
    ...all(({ verdict }) => (verdict?.decision === 'downtime' ? [`⚠️ Downtime: ${verdict.reason}`] : [])),
    ...all(({ warnings = [], verdict }) => [...warnings, ...(verdict?.warnings ?? [])]).map(
      (warning) => `⚠️ ${warning}`,
    ),
    ...warnOfThin(machines.flatMap(({ drain }) => drain?.thin ?? [])),
    ...listedInFull(
      "⚠️ These can't run on another node, and wait for theirs to be back:",
      all(({ drain }) => drain?.stranded.map(describeStranded) ?? []),
    ),
    ...listed(
      "⚠️ Slipway can't tell whether these can run elsewhere:",
      all(({ drain }) => drain?.doubtful.map(({ workload, doubt }) => `${workload}: ${doubt}`) ?? []),
    ),
    ...listedInFull(
      '⚠️ An eviction ends this work for good, so you can choose to wait for it:',
      all(({ drain }) => drain?.work ?? []),
    ),
    ...listed(
      '⚠️ These will hold up a drain:',
      all(({ drain }) => [
        ...(drain?.unmanaged ?? []),
        ...(drain?.blocked ?? []),
        ...(drain?.vms ?? []).filter(({ fate }) => fate === 'stays').map(vmLabel),
      ]),
    ),
    ...listed(
      'Short of replicas already, which holds nothing up:',
      all(({ drain }) => drain?.unwell ?? []),
    ),
    ...listed(
      'Skipped:',
      all(({ subject, skipped }) => skipped.map((text) => `${subject.name}: ${text}`)),
    ),
    ...listed(
      'Failing already, so no cause for a rollback:',
      all(({ gates }) => gates.flatMap(({ failingBefore }) => failingBefore ?? [])),
    ),
  ];
}

/** What one machine's turn does to pods and to etcd's leader, for its line in the plan. */
export function describeTurn(machines: MachineFacts[]): string {
  const moving = machines.reduce((sum, { drain }) => sum + (drain ? podsMoving(drain) : 0), 0);
  const vms = machines.flatMap(({ drain }) => drain?.vms.filter(({ fate }) => fate === 'migrates') ?? []);
  const isUndrained = machines.some(
    ({ node, drain, vm }) => node && !vm.isStopped && (!drain || drain.staysInPlace),
  );
  return [
    ...(machines.some(({ verdict }) => verdict?.order.includes('move-leader'))
      ? ["hands over as etcd's leader"]
      : []),
    isUndrained ? 'its pods go down with it' : `moves ${moving > 0 ? count(moving, 'pod') : 'no pod'}`,
    ...(vms.length > 0 ? [`migrates ${count(vms.length, 'VM')}`] : []),
  ].join(', ');
}

/** The clusters that any of the restarts takes down. */
export function downtimeIn(machines: MachineFacts[]): string[] {
  return [
    ...new Set(
      machines.flatMap(({ verdict, subject }) => (verdict?.decision === 'downtime' ? subject.cluster : [])),
    ),
  ];
}

/** A machine's own plan is shown only if its turn has brought something that the first one didn't cover. */
export function askOnlyIfNew(plan: Plan | undefined, terms: string[], approved: string[]): Plan | undefined {
  if (!plan) return undefined;
  const [question = '', ...rest] = plan.blocks;
  return {
    ...plan,
    blocks: [question, '🔁 This one has changed since the plan was confirmed.', ...rest],
    wasShownEarlier: terms.every((term) => approved.includes(term)),
  };
}

/** Adds the cluster's gate: whatever was well before this machine's turn must still be. */
export async function withPeersGate<Facts extends MachineFacts>(
  cluster: Cluster,
  facts: Facts,
): Promise<Facts> {
  const [nodes, view] = await Promise.all([
    listNodes(cluster.kube).catch(() => undefined),
    cluster.etcd.observe(),
  ]);
  if (!nodes) return facts;
  const check = {
    kind: 'peers',
    nodes: nodes.filter((node) => isTrue(node, 'Ready')).map(({ metadata }) => metadata.name),
    members: view.members.filter(isHealthy).map(({ id }) => id),
  } as const;
  const gate: Gate = {
    id: 'peers',
    title: 'The rest of the cluster is well',
    check,
    isOwn: false,
    needsApi: true,
    timeoutMs: cluster.config.timeouts.gate,
  };
  return { ...facts, gates: [...facts.gates, gate] };
}
