import { type Block, listed } from '../../src/common/blocks.ts';
import type { Machine } from '../../src/config/inventory.ts';
import { isHealthy } from '../../src/etcd/quorum.ts';
import type { EtcdView } from '../../src/etcd/view.ts';
import { volumeFindings } from '../../src/kube/health.ts';
import { readLonghorn } from '../../src/kube/longhorn/volumes.ts';
import { listNodes } from '../../src/kube/nodes.ts';
import { isTrue } from '../../src/kube/objects.ts';
import { done, type Plan, type RunContext, retry, skipped } from '../../src/runs/api/runbook.ts';
import type { Cluster, Phase, Step, World } from '../world.ts';
import type { MachineFacts } from './disruption/observe.ts';
import { vmLabel } from './drain/facts.ts';
import type { Gate } from './gates/index.ts';

// What a rollout and a cluster reboot share: one plan, and then one machine at a time.

/** Followers, the etcd leader, the workers, and last the guests that are no Nodes. */
export function inRolloutOrder(machines: Machine[], view: EtcdView): Machine[] {
  const leader = view.members.find((member) => member.leader)?.node;
  const rank = ({ role, node }: Machine): number =>
    role === 'server' ? Number(node === leader) : role === 'agent' ? 2 : 3;
  return machines.toSorted(
    (a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, 'en', { numeric: true }),
  );
}

function lossesOf({ drain }: MachineFacts): string[] {
  return [
    ...(drain?.losingData ?? []).map((workload) => `the emptyDir data of ${workload}`),
    ...(drain?.vms ?? [])
      .filter(({ fate }) => fate === 'shuts-down')
      .map((vm) => `the VM ${vmLabel(vm)} is shut down`),
  ];
}

/** Everything about these machines that the one confirmation covers. Losses are not tied to a node, since pods move. */
export function termsOf(machines: (MachineFacts & { warnings?: string[] })[]): string[] {
  const terms = machines.flatMap((facts) => {
    const { subject, vm, node, memberId, verdict, gates, skipped, warnings = [] } = facts;
    const own = [
      JSON.stringify([vm.booted, node?.uid, memberId, verdict?.decision]),
      ...skipped,
      ...gates.flatMap(({ id, failingBefore }) => (failingBefore ? `unguarded ${id}` : [])),
    ];
    return [...own.map((term) => `${subject.guest} ${term}`), ...warnings, ...lossesOf(facts)];
  });
  return [...new Set(terms)].sort();
}

export function describeRisks(machines: (MachineFacts & { warnings?: string[] })[]): Block[] {
  const all = (pick: (facts: (typeof machines)[number]) => string[]): string[] => [
    ...new Set(machines.flatMap(pick)),
  ];
  return [
    ...all(({ verdict }) => (verdict?.decision === 'downtime' ? [`⚠️ Downtime: ${verdict.reason}`] : [])),
    ...all(({ warnings = [], verdict }) => [...warnings, ...(verdict?.warnings ?? [])]).map(
      (warning) => `⚠️ ${warning}`,
    ),
    ...listed('⚠️ Lost on the way:', all(lossesOf), 5),
    ...listed(
      '⚠️ These will hold up a drain:',
      all(({ drain }) => [
        ...(drain?.unmanaged ?? []),
        ...(drain?.vms ?? []).filter(({ fate }) => fate === 'stays').map(vmLabel),
      ]),
    ),
    ...listed(
      'Skipped:',
      all(({ subject, skipped }) => skipped.map((text) => `${subject.guest}: ${text}`)),
    ),
    ...listed(
      'Failing already, so no cause for a rollback:',
      all(({ gates }) => gates.flatMap(({ failingBefore }) => failingBefore ?? [])),
    ),
  ];
}

/** The name to type, if any of the restarts takes the cluster down. */
export function typedIfDowntime(cluster: string, machines: MachineFacts[]): string | undefined {
  return machines.some(({ verdict }) => verdict?.decision === 'downtime') ? cluster : undefined;
}

/** A machine's own plan is shown only if its turn has brought something that the first one didn't cover. */
export function askOnlyIfNew(plan: Plan | undefined, terms: string[], approved: string[]): Plan | undefined {
  if (!plan || terms.every((term) => approved.includes(term))) return undefined;
  return { ...plan, blocks: ['🔁 This one has changed since the plan was confirmed.', ...plan.blocks] };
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

export async function unwellVolumes({ kube }: Cluster): Promise<{ key: string; text: string }[]> {
  const longhorn = await readLonghorn(kube);
  return longhorn ? volumeFindings(longhorn) : [];
}

/** `unwellBefore` are the volumes that were so at the plan, and are not waited for. */
export async function awaitLonghorn(
  run: RunContext<World>,
  cluster: Cluster,
  after: string,
  unwellBefore: string[],
): Promise<void> {
  let hasWaited = false;
  const step: Step = {
    id: 'longhorn',
    title: `Wait for Longhorn to rebuild after ${after}`,
    effect: 'read',
    timeoutMs: cluster.config.timeouts.replicas,
    async act() {
      const [first] = (await unwellVolumes(cluster)).filter(({ key }) => !unwellBefore.includes(key));
      hasWaited ||= first !== undefined;
      return first ? retry(first.text) : hasWaited ? done('Longhorn has rebuilt its replicas') : skipped();
    },
  };
  const phase: Phase<null> = { id: `settle-${after}`, observe: async () => null, steps: () => [step] };
  await run.phase(phase);
}
