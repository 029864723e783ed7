import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { metadata, type Pod, requirements, strings } from '../objects.ts';
import { meets } from './scheduling.ts';

export const BUDGETS_PATH = '/apis/policy/v1/poddisruptionbudgets';

export const budgetSchema = z.object({
  metadata,
  spec: z.object({ selector: z.object({ matchLabels: strings, matchExpressions: requirements }).optional() }),
  status: z.object({
    disruptionsAllowed: z.number(),
    currentHealthy: z.number(),
    desiredHealthy: z.number(),
  }),
});
export type Budget = z.output<typeof budgetSchema>;

export function listBudgets(api: KubeApi): Promise<Budget[]> {
  return api.list(BUDGETS_PATH, budgetSchema);
}

export function budgetsOver(pod: Pod, budgets: readonly Budget[]): Budget[] {
  const { labels, namespace } = pod.metadata;
  return budgets.filter(
    ({ metadata, spec: { selector } }) =>
      metadata.namespace === namespace &&
      selector !== undefined &&
      Object.entries(selector.matchLabels).every(([key, value]) => labels[key] === value) &&
      selector.matchExpressions.every((requirement) => meets(labels, requirement)),
  );
}
