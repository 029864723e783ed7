import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { labelSelector, metadata, type Pod } from '../objects.ts';
import { selects } from './scheduling.ts';

export const BUDGETS_PATH = '/apis/policy/v1/poddisruptionbudgets';

export const budgetSchema = z.object({
  metadata,
  spec: z.object({ selector: labelSelector.optional() }),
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
    ({ metadata, spec: { selector } }) => metadata.namespace === namespace && selects(selector, labels),
  );
}
