import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { listOf, metadata } from './objects.ts';

const ADMISSION = '/apis/admissionregistration.k8s.io/v1';
export const POLICIES = `${ADMISSION}/validatingadmissionpolicies`;
export const BINDINGS = `${ADMISSION}/validatingadmissionpolicybindings`;

const bindingSchema = z.object({
  spec: z.object({
    policyName: z.string(),
    validationActions: listOf(z.string()),
    matchResources: z.object({}).optional(),
  }),
});

/** The policies that exist and deny, everywhere. None before Kubernetes 1.30. */
export async function listEnforcedPolicies(api: KubeApi): Promise<string[]> {
  const [policies = [], bindings = []] = await Promise.all([
    api.listIfServed(POLICIES, z.object({ metadata })),
    api.listIfServed(BINDINGS, bindingSchema),
  ]);
  const denying = bindings.filter(
    ({ spec }) => spec.validationActions.includes('Deny') && !spec.matchResources,
  );
  return policies
    .map((policy) => policy.metadata.name)
    .filter((name) => denying.some(({ spec }) => spec.policyName === name));
}
