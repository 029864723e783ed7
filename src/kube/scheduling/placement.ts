import { isFinished } from '../drain/filters.ts';
import { isTrue, type Node, type NodeTerms, type Pod } from '../objects.ts';
import { type Resources, requestsByNode, requestsOf, resourcesIn, sumOf } from './requests.ts';
import { CORDON_TAINT, isMadeForNode, matchesTerms, selectsNode, tolerates } from './selectors.ts';
import {
  type NamespaceLabels,
  type Placed,
  passesAffinity,
  passesAntiAffinity,
  passesSpread,
} from './topology.ts';

// What the scheduler would do with the replacements of pods that leave their nodes. Pure.

export interface ClusterView {
  nodes: readonly Node[];
  pods: readonly Pod[];
  namespaces: NamespaceLabels;
  /** Where each claim's volume can be reached, by `namespace/name`, for those that can't be everywhere. */
  volumes: ReadonlyMap<string, NodeTerms>;
}

export type Obstacle =
  | 'made-for-node'
  | 'local-volume'
  | 'no-node'
  | 'selector'
  | 'taint'
  | 'host-port'
  | 'anti-affinity'
  | 'affinity'
  | 'spread'
  | 'room';

export type Placement =
  { fits: 'yes' } | { fits: 'no'; obstacle: Obstacle } | { fits: 'unknown'; doubt: string };

const claimsOf = ({ metadata, spec }: Pod): string[] =>
  spec.volumes.flatMap(({ persistentVolumeClaim: claim }) =>
    claim ? `${metadata.namespace}/${claim.claimName}` : [],
  );

function hostPortsOf({ spec }: Pod): { hostPort?: number; hostIP?: string; protocol: string }[] {
  const sidecars = spec.initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always');
  return [...spec.containers, ...sidecars].flatMap(({ ports }) => ports.filter(({ hostPort }) => hostPort));
}

function shareHostPort(a: Pod, b: Pod): boolean {
  const isAny = (address?: string): boolean => !address || address === '0.0.0.0';
  return hostPortsOf(a).some((ours) =>
    hostPortsOf(b).some(
      ({ hostPort, protocol, hostIP }) =>
        hostPort === ours.hostPort &&
        protocol === ours.protocol &&
        (isAny(hostIP) || isAny(ours.hostIP) || hostIP === ours.hostIP),
    ),
  );
}

/** One way in which the scheduler might go: the pods in this order, each to the fullest or the emptiest node. */
class Attempt {
  readonly #placed: Placed[];
  readonly #taken: Map<string, Resources>;

  constructor(
    private readonly view: ClusterView,
    private readonly leaving: readonly string[],
    staying: readonly Pod[],
    private readonly prefers: 'fullest' | 'emptiest',
  ) {
    const byName = new Map(view.nodes.map((node) => [node.metadata.name, node]));
    this.#placed = staying.flatMap((pod) => {
      const node = byName.get(pod.spec.nodeName ?? '');
      return node && !isFinished(pod) ? { pod, node } : [];
    });
    this.#taken = requestsByNode(staying);
  }

  /** A pod that finds no node is tried again once others have one, since it may want to be beside them. */
  placeAll(pods: readonly Pod[]): Map<Pod, Obstacle> {
    const left = new Map(
      pods.flatMap((pod) => {
        const obstacle = this.#place(pod);
        return obstacle ? [[pod, obstacle] as const] : [];
      }),
    );
    return left.size > 0 && left.size < pods.length ? this.placeAll([...left.keys()]) : left;
  }

  /** The share of the scarcest resource that would be left. Negative if the pod doesn't fit. */
  #roomAfter(wanted: Resources, { metadata, status }: Node): number {
    const [total, taken] = [resourcesIn(status.allocatable), this.#taken.get(metadata.name) ?? {}];
    const shares = Object.entries(wanted)
      .filter(([, amount]) => amount > 0)
      .map(([name, amount]) => ((total[name] ?? 0) - (taken[name] ?? 0) - amount) / (total[name] || 1));
    return Math.min(...shares) + 1e-12;
  }

  #place(pod: Pod): Obstacle | undefined {
    if (isMadeForNode(pod)) return 'made-for-node';
    const { nodes, namespaces, volumes } = this.view;
    const wanted = requestsOf(pod);
    const onSamePort =
      hostPortsOf(pod).length > 0 ? this.#placed.filter((other) => shareHostPort(pod, other.pod)) : [];
    const filters: [Obstacle, (node: Node) => boolean][] = [
      ['local-volume', (node) => claimsOf(pod).every((claim) => matchesTerms(node, volumes.get(claim)))],
      ['selector', (node) => selectsNode(pod, node)],
      [
        'no-node',
        (node) => isTrue(node, 'Ready') && (!node.spec.unschedulable || tolerates(pod, [CORDON_TAINT])),
      ],
      ['taint', (node) => tolerates(pod, node.spec.taints)],
      ['host-port', (node) => !onSamePort.some((other) => other.node === node)],
      ['anti-affinity', passesAntiAffinity(pod, this.#placed, namespaces)],
      ['affinity', passesAffinity(pod, this.#placed, namespaces)],
      ['spread', passesSpread(pod, this.#placed, nodes)],
      ['room', (node) => this.#roomAfter(wanted, node) >= 0],
    ];
    let candidates = nodes.filter(({ metadata }) => !this.leaving.includes(metadata.name));
    if (candidates.length === 0) return 'no-node';
    for (const [obstacle, passes] of filters) {
      candidates = candidates.filter(passes);
      if (candidates.length === 0) return obstacle;
    }
    candidates.sort((a, b) => this.#roomAfter(wanted, a) - this.#roomAfter(wanted, b));
    const node = candidates.at(this.prefers === 'fullest' ? 0 : -1) as Node;
    this.#placed.push({ pod, node });
    this.#taken.set(node.metadata.name, sumOf([this.#taken.get(node.metadata.name) ?? {}, wanted]));
    return undefined;
  }
}

/** What decides where it goes, and that Slipway doesn't model. */
function doubtAbout({ spec }: Pod): string | undefined {
  if (spec.schedulerName !== 'default-scheduler') return `it has its own scheduler, ${spec.schedulerName}`;
  if (spec.resourceClaims.length > 0) return 'it claims devices';
  return spec.volumes.some(({ ephemeral }) => ephemeral) ? 'it needs a new volume' : undefined;
}

const mayPreempt = ({ spec }: Pod, others: readonly Pod[]): boolean =>
  spec.preemptionPolicy !== 'Never' && others.some((other) => other.spec.priority < spec.priority);

const cordoned = (node: Node): Node => ({
  ...node,
  spec: { unschedulable: true, taints: [...node.spec.taints, CORDON_TAINT] },
});

/**
 * The order of the scheduler's work can't be known. So a pod fits only if it does both in a tight packing, large pods
 * first, and in a wasteful one.
 */
export function placementsOf(
  moving: readonly Pod[],
  leaving: readonly string[],
  before: ClusterView,
): Map<Pod, Placement> {
  const nodes = before.nodes.map((node) => (leaving.includes(node.metadata.name) ? cordoned(node) : node));
  const staying = before.pods.filter((pod) => !moving.includes(pod));
  const sized = moving.map((pod) => ({ memory: 0, cpu: 0, ...requestsOf(pod), pod }));
  // The sort is stable, so of equal pods the same ones are left over both times.
  const bySize = (direction: number): Pod[] =>
    sized.toSorted((a, b) => direction * (a.memory - b.memory || a.cpu - b.cpu)).map(({ pod }) => pod);
  const view = { ...before, nodes };
  const tight = new Attempt(view, leaving, staying, 'fullest').placeAll(bySize(-1));
  const wasteful = new Attempt(view, leaving, staying, 'emptiest').placeAll(bySize(1));

  const placementOf = (pod: Pod): Placement => {
    const [obstacle, otherwise] = [tight.get(pod), wasteful.get(pod)];
    if (obstacle === 'room' && mayPreempt(pod, staying))
      return { fits: 'unknown', doubt: 'it has room only if it pushes out pods of lower priority' };
    if (obstacle && otherwise) return { fits: 'no', obstacle };
    const doubt =
      obstacle || otherwise ? 'it depends on the order in which pods are placed' : doubtAbout(pod);
    return doubt ? { fits: 'unknown', doubt } : { fits: 'yes' };
  };
  return new Map(moving.map((pod) => [pod, placementOf(pod)]));
}
