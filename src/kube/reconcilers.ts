import { z } from 'zod';
import { raise } from '../common/errors.ts';
import { hasStatus, type KubeApi } from './api.ts';
import { controllerOf, listOf, metadata } from './objects.ts';
import type { Workload } from './workloads.ts';

// What else sets a workload's replicas, and so would undo a pause.

const applicationSchema = z.object({
  metadata,
  spec: z.object({
    syncPolicy: z
      .object({
        automated: z.object({ enabled: z.boolean().nullish(), selfHeal: z.boolean().optional() }).nullish(),
      })
      .nullish(),
  }),
  status: z
    .object({
      resources: listOf(
        z.object({
          kind: z.string().optional(),
          namespace: z.string().optional(),
          name: z.string().optional(),
        }),
      ),
    })
    .optional(),
});

const autoscalerSchema = z.object({
  metadata,
  spec: z.object({
    minReplicas: z.number().default(1),
    scaleTargetRef: z.object({ kind: z.string(), name: z.string() }),
  }),
});

export interface Reconcilers {
  applications: z.output<typeof applicationSchema>[];
  autoscalers: z.output<typeof autoscalerSchema>[];
}

export async function readReconcilers(api: KubeApi, namespace: string): Promise<Reconcilers> {
  const [applications, autoscalers] = await Promise.all([
    // Argo CD may be absent, or in another cluster. Its marks on the workload still tell.
    api
      .list('/apis/argoproj.io/v1alpha1/applications', applicationSchema)
      .catch((error) => (hasStatus(error, 403, 404) ? [] : raise(error))),
    api.list(`/apis/autoscaling/v2/namespaces/${namespace}/horizontalpodautoscalers`, autoscalerSchema),
  ]);
  return { applications, autoscalers };
}

function byArgo({ kind, metadata: own }: Workload, { applications }: Reconcilers): string | undefined {
  const application = applications.find(({ status }) =>
    status?.resources.some(
      (listed) => listed.kind === kind && listed.namespace === own.namespace && listed.name === own.name,
    ),
  );
  if (application) {
    const { automated } = application.spec.syncPolicy ?? {};
    const when =
      automated?.selfHeal && automated.enabled !== false ? 'at once (self-heal)' : 'at its next sync';
    return `Argo CD's application ${application.metadata.name} scales it back ${when}`;
  }
  const tracker =
    own.annotations['argocd.argoproj.io/tracking-id']?.split(':')[0] ??
    own.labels['argocd.argoproj.io/instance'];
  return tracker && `Argo CD's application ${tracker} may scale it back`;
}

function byFlux({ metadata: { labels, annotations } }: Workload): string | undefined {
  const kustomization = labels['kustomize.toolkit.fluxcd.io/name'];
  if (kustomization && annotations['kustomize.toolkit.fluxcd.io/reconcile'] !== 'disabled')
    return `Flux's Kustomization ${kustomization} scales it back at its next run, unless it is suspended`;
  const release = labels['helm.toolkit.fluxcd.io/name'];
  return release && `Flux's HelmRelease ${release} scales it back at an upgrade, or if it corrects drift`;
}

function byAutoscaler({ kind, metadata: own }: Workload, { autoscalers }: Reconcilers): string | undefined {
  const autoscaler = autoscalers.find(
    ({ spec: { scaleTargetRef: target } }) => target.kind === kind && target.name === own.name,
  );
  if (!autoscaler) return undefined;
  const owner = controllerOf(autoscaler);
  if (owner?.kind === 'ScaledObject') return `the KEDA autoscaler ${owner.name} scales it back`;
  // Kubernetes switches an autoscaler off while its target is below a minimum that is above zero.
  return autoscaler.spec.minReplicas === 0
    ? `the autoscaler ${autoscaler.metadata.name} scales it back`
    : `the autoscaler ${autoscaler.metadata.name} rests while it is at zero, and overrides its replicas afterwards`;
}

function byOperator(workload: Workload): string | undefined {
  const owner = controllerOf(workload);
  return owner && `the operator of the ${owner.kind} ${owner.name} may scale it back`;
}

export function whatUndoesPause(workload: Workload, reconcilers: Reconcilers): string[] {
  return [byArgo, byFlux, byAutoscaler, byOperator].flatMap((rule) => rule(workload, reconcilers) || []);
}
