import { z } from 'zod';
import { count } from '../../common/format.ts';
import type { KubeApi } from '../api.ts';
import { fullName, isTrue, labelSelector, metadata, type Pod } from '../objects.ts';
import { selects } from '../scheduling/selectors.ts';

export const BUDGETS_PATH = '/apis/policy/v1/poddisruptionbudgets';

const numberOrPercent = z.union([z.number(), z.string()]).optional();

export const budgetSchema = z.object({
  metadata,
  spec: z.object({
    selector: labelSelector.optional(),
    minAvailable: numberOrPercent,
    maxUnavailable: numberOrPercent,
    unhealthyPodEvictionPolicy: z.string().optional(),
  }),
  status: z.object({
    disruptionsAllowed: z.number(),
    currentHealthy: z.number(),
    desiredHealthy: z.number(),
    expectedPods: z.number().default(0),
  }),
});
export type Budget = z.output<typeof budgetSchema>;

export function listBudgets(api: KubeApi): Promise<Budget[]> {
  return api.list(BUDGETS_PATH, budgetSchema);
}

export function budgetsOver(pod: Pod, budgets: readonly Budget[]): Budget[] {
  const { labels, namespace } = pod.metadata;
  return budgets.filter(
    ({ metadata, spec: { selector } }) => metadata.namespace === namespace && selects(selector, labels),
  );
}

/** The fewest replicas that leave one to spare, if any number does. */
function replicasNeeded({ minAvailable }: Budget['spec'], unready: number): number | undefined {
  if (typeof minAvailable === 'number') return minAvailable + unready + 1;
  const percent = Number.parseInt(minAvailable ?? '100', 10);
  return percent < 100 ? Math.ceil((100 * (unready + 1)) / (100 - percent)) : undefined;
}

/** What lets `leaving` pods go whose replacements can't be Ready meanwhile. More replicas help only if they can run elsewhere. */
function remedyFor({ spec, status }: Budget, leaving: number, canRunElsewhere: boolean): string {
  const unready = Math.max(0, status.expectedPods - status.currentHealthy);
  const relax =
    spec.maxUnavailable === undefined
      ? `lower its minAvailable to ${Math.max(0, status.currentHealthy - leaving)}`
      : `raise its maxUnavailable to ${unready + leaving}`;
  if (unready > 0 && canRunElsewhere && status.desiredHealthy < status.expectedPods)
    return `Get its ${count(unready, 'unready pod')} Ready, or ${relax}`;
  const needed = canRunElsewhere ? replicasNeeded(spec, unready) : undefined;
  return needed ? `Scale to ${needed} replicas, or ${relax}` : `To let it go, ${relax}`;
}

/**
 * Why its budget would keep this pod from being evicted, and the remedy. `stranded` are the pods that leave in the same
 * drain and can't run elsewhere: each uses up a disruption that doesn't come back.
 */
export function budgetObjection(
  pod: Pod,
  budgets: readonly Budget[],
  stranded: readonly Pod[] = [],
): string | undefined {
  const over = pod.status.phase === 'Pending' ? [] : budgetsOver(pod, budgets);
  if (over.length > 1)
    return `it is under several PodDisruptionBudgets (${over.map(fullName).join(', ')}), which no eviction passes. Make their selectors distinct`;
  const [budget] = over;
  if (!budget) return undefined;
  const { disruptionsAllowed, desiredHealthy, currentHealthy } = budget.status;
  const isSpare = currentHealthy >= desiredHealthy && desiredHealthy > 0;
  if (!isTrue(pod, 'Ready') && (isSpare || budget.spec.unhealthyPodEvictionPolicy === 'AlwaysAllow'))
    return undefined;
  const lost = stranded.filter(
    (other) => isTrue(other, 'Ready') && budgetsOver(other, over).length > 0,
  ).length;
  const isStranded = stranded.includes(pod);
  if (disruptionsAllowed >= (isStranded ? Math.max(1, lost) : 1)) return undefined;
  const remedy = isTrue(pod, 'Ready')
    ? remedyFor(budget, Math.max(1, lost), !isStranded)
    : 'The pod is not Ready: set its unhealthyPodEvictionPolicy to AlwaysAllow';
  return `the PodDisruptionBudget ${fullName(budget)} needs ${desiredHealthy} healthy, and has ${currentHealthy}. ${remedy}`;
}
