import { isFinished, workloadOf } from '../drain/filters.ts';
import { vmOf } from '../kubevirt/vms.ts';
import { isTrue, type Node, type NodeTerms, type Pod } from '../objects.ts';
import { mayBeCrowdedOut } from './contention.ts';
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

  /** What would be left of each resource that is wanted. */
  spareAfter(wanted: Resources, { metadata, status }: Node): Resources {
    const [total, taken] = [resourcesIn(status.allocatable), this.#taken.get(metadata.name) ?? {}];
    return Object.fromEntries(
      Object.entries(wanted)
        .filter(([, amount]) => amount > 0)
        .map(([name, amount]) => [name, (total[name] ?? 0) - (taken[name] ?? 0) - amount]),
    );
  }

  /** The share of the scarcest resource that would be left. Negative if the pod doesn't fit. */
  #roomAfter(wanted: Resources, node: Node): number {
    const total = resourcesIn(node.status.allocatable);
    const spare = Object.entries(this.spareAfter(wanted, node));
    return Math.min(...spare.map(([name, amount]) => amount / (total[name] || 1))) + 1e-12;
  }

  /** The nodes that would take it now, or what rules out the last of them. */
  nodesFor(pod: Pod): Node[] | Obstacle {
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
    return candidates;
  }

  #place(pod: Pod): Obstacle | undefined {
    const candidates = this.nodesFor(pod);
    if (typeof candidates === 'string') return candidates;
    const wanted = requestsOf(pod);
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

/** Returns the test of whether the others could take all of a pod's room. Its own surplus replicas are no rivals. */
function contentionAmong(
  moving: readonly Pod[],
  start: Attempt,
  surplus: Pod[],
  nodes: Node[],
): (pod: Pod) => boolean {
  const all = moving.map((pod) => {
    const found = start.nodesFor(pod);
    // These two obstacles can go as other pods arrive.
    const open = typeof found !== 'string' ? found : found === 'affinity' || found === 'spread' ? nodes : [];
    return { pod, found, wanted: requestsOf(pod), nodes: new Set(open.map(({ metadata }) => metadata.name)) };
  });
  return (pod) => {
    const own = all.find((one) => one.pod === pod);
    if (!own || typeof own.found === 'string') return false;
    const twins = surplus.filter((other) => workloadOf(other) === workloadOf(pod));
    return mayBeCrowdedOut(
      new Map(own.found.map((node) => [node.metadata.name, start.spareAfter(own.wanted, node)])),
      all.filter((rival) => rival !== own && !twins.includes(rival.pod)),
    );
  };
}

/**
 * The order of the scheduler's work can't be known. So a pod fits only if it does both in a tight packing, large pods
 * first, and in a wasteful one, and no other order could crowd it out.
 */
export function placementsOf(
  moving: readonly Pod[],
  leaving: readonly string[],
  before: ClusterView,
): Map<Pod, Placement> {
  const nodes = before.nodes.map((node) => (leaving.includes(node.metadata.name) ? cordoned(node) : node));
  const nameOfVm = (pod: Pod): string | undefined => {
    const vm = vmOf(pod);
    return vm && `${vm.namespace}/${vm.name}`;
  };
  const vms = new Set<string | undefined>(moving.flatMap((pod) => nameOfVm(pod) ?? []));
  // A VM that is migrating already has a second pod, and the room which that holds is the VM's own.
  const staying = before.pods.filter((pod) => !moving.includes(pod) && !vms.has(nameOfVm(pod)));
  const sized = moving.map((pod) => ({ memory: 0, cpu: 0, ...requestsOf(pod), pod }));
  // The sort is stable, so of equal pods the same ones are left over both times.
  const bySize = (direction: number): Pod[] =>
    sized.toSorted((a, b) => direction * (a.memory - b.memory || a.cpu - b.cpu)).map(({ pod }) => pod);
  const view = { ...before, nodes };
  const tight = new Attempt(view, leaving, staying, 'fullest').placeAll(bySize(-1));
  const wasteful = new Attempt(view, leaving, staying, 'emptiest').placeAll(bySize(1));
  const surplus = moving.filter((pod) => tight.has(pod) && wasteful.has(pod));
  const isContended = contentionAmong(moving, new Attempt(view, leaving, staying, 'fullest'), surplus, nodes);

  const placementOf = (pod: Pod): Placement => {
    const [obstacle, otherwise] = [tight.get(pod), wasteful.get(pod)];
    if (obstacle === 'room' && mayPreempt(pod, staying))
      return { fits: 'unknown', doubt: 'it has room only if it pushes out pods of lower priority' };
    if (obstacle && otherwise) return { fits: 'no', obstacle };
    const doubt =
      obstacle || otherwise || isContended(pod)
        ? 'it depends on the order in which pods are placed'
        : doubtAbout(pod);
    return doubt ? { fits: 'unknown', doubt } : { fits: 'yes' };
  };
  return new Map(moving.map((pod) => [pod, placementOf(pod)]));
}
