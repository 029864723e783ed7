import { isFinished, workloadOf } from '../drain/filters.ts';
import type { Node, Pod, PodAffinityTerm } from '../objects.ts';
import { admits, missingLabels, selects, selectsNode, tolerates } from './selectors.ts';

// The scheduler's rules that depend on where other pods are. Each returns the test for a node.

export interface Placed {
  pod: Pod;
  node: Node;
}

type NodeTest = (node: Node) => boolean;

const affinityOf = ({ spec }: Pod): PodAffinityTerm[] =>
  spec.affinity?.podAffinity?.requiredDuringSchedulingIgnoredDuringExecution ?? [];
const antiAffinityOf = ({ spec }: Pod): PodAffinityTerm[] =>
  spec.affinity?.podAntiAffinity?.requiredDuringSchedulingIgnoredDuringExecution ?? [];

export type NamespaceLabels = ReadonlyMap<string, Record<string, string>>;

function isMeantBy(term: PodAffinityTerm, owner: Pod, { metadata }: Pod, labels: NamespaceLabels): boolean {
  const isInScope =
    term.namespaces.length === 0 && !term.namespaceSelector
      ? metadata.namespace === owner.metadata.namespace
      : term.namespaces.includes(metadata.namespace) ||
        selects(term.namespaceSelector, labels.get(metadata.namespace) ?? {});
  return isInScope && selects(term.labelSelector, metadata.labels);
}

const areInOneDomain = (key: string, a: Node, b: Node): boolean =>
  key in a.metadata.labels && a.metadata.labels[key] === b.metadata.labels[key];

/** The pod's own terms count, and so do those of the pods that are there already. */
export function passesAntiAffinity(pod: Pod, placed: readonly Placed[], labels: NamespaceLabels): NodeTest {
  const barred = placed.flatMap((other) =>
    [
      ...antiAffinityOf(pod).filter((term) => isMeantBy(term, pod, other.pod, labels)),
      ...antiAffinityOf(other.pod).filter((term) => isMeantBy(term, other.pod, pod, labels)),
    ].map(({ topologyKey }) => ({ topologyKey, beside: other.node })),
  );
  return (node) => !barred.some(({ topologyKey, beside }) => areInOneDomain(topologyKey, node, beside));
}

/** The first pod of a group that keeps to itself may go anywhere. */
export function passesAffinity(pod: Pod, placed: readonly Placed[], labels: NamespaceLabels): NodeTest {
  const terms = affinityOf(pod);
  if (terms.length === 0) return () => true;
  const isWanted = (other: Pod): boolean => terms.every((term) => isMeantBy(term, pod, other, labels));
  const partners = placed.filter((other) => isWanted(other.pod));
  const isFirst = partners.length === 0 && isWanted(pod);
  return (node) =>
    terms.every(({ topologyKey }) =>
      isFirst
        ? topologyKey in node.metadata.labels
        : partners.some((partner) => areInOneDomain(topologyKey, node, partner.node)),
    );
}

/** By default a cordoned node still counts as a domain, and its being empty caps all the others. */
export function passesSpread(pod: Pod, placed: readonly Placed[], nodes: readonly Node[]): NodeTest {
  const { labels, namespace } = pod.metadata;
  const constraints = pod.spec.topologySpreadConstraints.filter(
    ({ whenUnsatisfiable }) => whenUnsatisfiable === 'DoNotSchedule',
  );
  const tests = constraints.map((constraint): NodeTest => {
    const { topologyKey, labelSelector, matchLabelKeys, maxSkew, minDomains } = constraint;
    const isCounted = ({ metadata }: Pod): boolean =>
      metadata.namespace === namespace &&
      !metadata.deletionTimestamp &&
      selects(labelSelector, metadata.labels) &&
      matchLabelKeys.every((key) => !(key in labels) || metadata.labels[key] === labels[key]);
    const eligible = nodes.filter(
      (node) =>
        constraints.every((each) => each.topologyKey in node.metadata.labels) &&
        (constraint.nodeAffinityPolicy !== 'Honor' || selectsNode(pod, node)) &&
        (constraint.nodeTaintsPolicy !== 'Honor' || tolerates(pod, node.spec.taints)),
    );
    const counts = new Map(eligible.map(({ metadata }) => [metadata.labels[topologyKey], 0]));
    for (const { node } of placed.filter((other) => isCounted(other.pod) && eligible.includes(other.node))) {
      const domain = node.metadata.labels[topologyKey];
      counts.set(domain, (counts.get(domain) ?? 0) + 1);
    }
    const least = counts.size < minDomains ? 0 : Math.min(...counts.values());
    const itself = Number(selects(labelSelector, labels));
    return ({ metadata }) =>
      topologyKey in metadata.labels &&
      (counts.get(metadata.labels[topologyKey]) ?? 0) + itself - least <= maxSkew;
  });
  return (node) => tests.every((test) => test(node));
}

/** Unplaced pods whose replicas may not share a node, when every node that would take one has one already. */
export function surplusReplicas(pods: readonly Pod[], nodes: readonly Node[]): Pod[] {
  const isSurplus = (pod: Pod): boolean => {
    const isKeptFrom = ({ metadata }: Pod): boolean =>
      antiAffinityOf(pod).some(
        ({ labelSelector, topologyKey }) =>
          topologyKey === 'kubernetes.io/hostname' && selects(labelSelector, metadata.labels),
      );
    const taken = pods
      .filter((other) => isKeptFrom(other) && workloadOf(other) === workloadOf(pod) && !isFinished(other))
      .map(({ spec }) => spec.nodeName);
    const candidates = nodes.filter(
      (node) => admits(node, pod) && missingLabels(node, pod.spec.nodeSelector).length === 0,
    );
    return candidates.length > 0 && candidates.every(({ metadata }) => taken.includes(metadata.name));
  };
  return pods.filter((pod) => !pod.spec.nodeName && isSurplus(pod));
}
