import {
  type DaemonSet,
  isTrue,
  type LabelSelector,
  type Node,
  type NodeTerms,
  type Pod,
  type Requirement,
} from '../objects.ts';

// Labels, node affinity and taints, by the scheduler's rules.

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

export function tolerates(pod: Pick<Pod, 'spec'>, taints: Node['spec']['taints']): boolean {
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

export function selectsNode({ spec }: Pick<Pod, 'spec'>, node: Node): boolean {
  return (
    missingLabels(node, spec.nodeSelector).length === 0 &&
    matchesTerms(node, spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution)
  );
}

export const CORDON_TAINT = { key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' };

/** Whatever made it named its node, so the scheduler had no say. */
export const isMadeForNode = ({ metadata }: Pod): boolean => metadata.managedFields.length > 0;

/** Its replacement can land on a cordoned node. */
export const ignoresCordon = (pod: Pod): boolean => isMadeForNode(pod) || tolerates(pod, [CORDON_TAINT]);

/** Whether the DaemonSet wants a pod there. Kubernetes' own taints only say how the node is at present. */
export function runsOn({ spec: { template } }: DaemonSet, node: Node): boolean {
  return (
    selectsNode(template, node) &&
    tolerates(
      template,
      node.spec.taints.filter(({ key }) => !key.startsWith('node.kubernetes.io/')),
    )
  );
}
