import {
  type DaemonSet,
  isTrue,
  type LabelSelector,
  type Node,
  type NodeTerms,
  type Pod,
  type Requirement,
} from '../objects.ts';
import { isFinished, workloadOf } from './filters.ts';

// An estimate of what the scheduler will do: selectors, node affinity, taints and requests.
// The check for room leaves out pod affinity and topology spread.

export interface Resources {
  cpu: number;
  memory: number;
}

const SUFFIXES: Record<string, number> = {
  n: 1e-9,
  u: 1e-6,
  m: 1e-3,
  k: 1e3,
  M: 1e6,
  G: 1e9,
  T: 1e12,
  P: 1e15,
  Ki: 2 ** 10,
  Mi: 2 ** 20,
  Gi: 2 ** 30,
  Ti: 2 ** 40,
  Pi: 2 ** 50,
};

export function quantity(text = '0'): number {
  const [, amount, suffix = ''] = /^(.*?)([a-zA-Z]*)$/.exec(text) ?? [];
  return Number(amount) * (SUFFIXES[suffix] ?? 1);
}

export function resourcesIn({ cpu, memory }: Record<string, string>): Resources {
  return { cpu: quantity(cpu), memory: quantity(memory) };
}

export function requestsOf(pods: readonly Pod[]): Resources {
  const each = pods
    .filter((pod) => !isFinished(pod))
    .flatMap((pod) => pod.spec.containers.map(({ resources }) => resourcesIn(resources.requests)));
  return {
    cpu: each.reduce((sum, { cpu }) => sum + cpu, 0),
    memory: each.reduce((sum, { memory }) => sum + memory, 0),
  };
}

export function podsByNode(pods: readonly Pod[]): Map<string, Pod[]> {
  const byNode = new Map<string, Pod[]>();
  for (const pod of pods) {
    const node = pod.spec.nodeName ?? '';
    if (!byNode.has(node)) byNode.set(node, []);
    byNode.get(node)?.push(pod);
  }
  return byNode;
}

export function meets(labels: Record<string, string>, { key, operator, values }: Requirement): boolean {
  const value = labels[key];
  if (value === undefined) return operator === 'NotIn' || operator === 'DoesNotExist';
  if (operator === 'Gt' || operator === 'Lt')
    return Math.sign(Number(value) - Number(values[0])) === (operator === 'Gt' ? 1 : -1);
  return (
    operator === 'Exists' || (operator !== 'DoesNotExist' && values.includes(value) === (operator === 'In'))
  );
}

export function selects(selector: LabelSelector | undefined, labels: Record<string, string>): boolean {
  return (
    selector !== undefined &&
    Object.entries(selector.matchLabels).every(([key, value]) => labels[key] === value) &&
    selector.matchExpressions.every((requirement) => meets(labels, requirement))
  );
}

export function matchesTerms({ metadata }: Node, terms: NodeTerms | undefined): boolean {
  return (
    terms?.nodeSelectorTerms.some(
      ({ matchExpressions, matchFields }) =>
        matchExpressions.every((requirement) => meets(metadata.labels, requirement)) &&
        matchFields.every((requirement) => meets({ 'metadata.name': metadata.name }, requirement)),
    ) ?? true
  );
}

export function takesPods(node: Node): boolean {
  return isTrue(node, 'Ready') && !node.spec.unschedulable;
}

function tolerates(pod: Pick<Pod, 'spec'>, taints: Node['spec']['taints']): boolean {
  return taints.every(
    (taint) =>
      taint.effect === 'PreferNoSchedule' ||
      pod.spec.tolerations.some(
        ({ key, operator, value, effect }) =>
          (!effect || effect === taint.effect) &&
          (!key || key === taint.key) &&
          (operator === 'Exists' || (value ?? '') === (taint.value ?? '')),
      ),
  );
}

/** Leaves the pod's selector aside, so that a caller can say which of its labels are missing. */
export function admits(node: Node, pod: Pod): boolean {
  return (
    takesPods(node) &&
    tolerates(pod, node.spec.taints) &&
    matchesTerms(node, pod.spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution)
  );
}

export function missingLabels(node: Node, selector: Record<string, string>): string[] {
  return Object.entries(selector).flatMap(([key, value]) =>
    node.metadata.labels[key] === value ? [] : `${key}=${value}`,
  );
}

/** Whether the DaemonSet wants a pod there. Kubernetes' own taints only say how the node is at present. */
export function runsOn({ spec: { template } }: DaemonSet, node: Node): boolean {
  return (
    missingLabels(node, template.spec.nodeSelector).length === 0 &&
    matchesTerms(
      node,
      template.spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution,
    ) &&
    tolerates(
      template,
      node.spec.taints.filter(({ key }) => !key.startsWith('node.kubernetes.io/')),
    )
  );
}

/** Unplaced pods whose replicas may not share a node, when every node that would take one has one already. */
export function surplusReplicas(pods: readonly Pod[], nodes: readonly Node[]): Pod[] {
  const isSurplus = (pod: Pod): boolean => {
    const terms = pod.spec.affinity?.podAntiAffinity?.requiredDuringSchedulingIgnoredDuringExecution ?? [];
    const isKeptFrom = ({ metadata }: Pod): boolean =>
      terms.some(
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

/** Packs the moving pods onto the other nodes, largest first, and returns those that are left over. */
export function podsWithoutRoom(
  moving: readonly Pod[],
  others: readonly Node[],
  allPods: readonly Pod[],
): Pod[] {
  const byNode = podsByNode(allPods);
  const bins = others.map((node) => {
    const present = (byNode.get(node.metadata.name) ?? []).filter((pod) => !isFinished(pod));
    const [total, used] = [resourcesIn(node.status.allocatable), requestsOf(present)];
    return {
      node,
      cpu: total.cpu - used.cpu,
      memory: total.memory - used.memory,
      slots: quantity(node.status.allocatable.pods) - present.length,
    };
  });
  return moving
    .map((pod) => ({ pod, ...requestsOf([pod]) }))
    .sort((a, b) => b.memory - a.memory || b.cpu - a.cpu)
    .filter(({ pod, cpu, memory }) => {
      const bin = bins.find(
        (free) =>
          free.slots >= 1 &&
          free.cpu + 1e-9 >= cpu &&
          free.memory >= memory &&
          admits(free.node, pod) &&
          missingLabels(free.node, pod.spec.nodeSelector).length === 0,
      );
      if (bin) Object.assign(bin, { cpu: bin.cpu - cpu, memory: bin.memory - memory, slots: bin.slots - 1 });
      return !bin;
    })
    .map(({ pod }) => pod);
}
