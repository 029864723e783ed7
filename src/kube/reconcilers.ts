import { z } from 'zod';
import { raise } from '../common/errors.ts';
import { hasStatus, type KubeApi } from './api.ts';
import { controllerOf, listOf, metadata } from './objects.ts';
import type { AnyWorkload as Workload } from './workloads.ts';

// What else manages a workload, and so would undo a change to it.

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

/** How an undoing reads: "scales it back", and after "may", "scale it back". */
interface Undoing {
  does: string;
  may: string;
}

function byArgo(
  { kind, metadata: own }: Workload,
  { applications }: Reconcilers,
  { does, may }: Undoing,
): string | undefined {
  const application = applications.find(({ status }) =>
    status?.resources.some(
      (listed) => listed.kind === kind && listed.namespace === own.namespace && listed.name === own.name,
    ),
  );
  if (application) {
    const { automated } = application.spec.syncPolicy ?? {};
    const when =
      automated?.selfHeal && automated.enabled !== false ? 'at once (self-heal)' : 'at its next sync';
    return `Argo CD's application ${application.metadata.name} ${does} ${when}`;
  }
  const tracker =
    own.annotations['argocd.argoproj.io/tracking-id']?.split(':')[0] ??
    own.labels['argocd.argoproj.io/instance'];
  return tracker && `Argo CD's application ${tracker} may ${may}`;
}

function byFlux(
  { metadata: { labels, annotations } }: Workload,
  _: Reconcilers,
  { does }: Undoing,
): string | undefined {
  const kustomization = labels['kustomize.toolkit.fluxcd.io/name'];
  if (kustomization && annotations['kustomize.toolkit.fluxcd.io/reconcile'] !== 'disabled')
    return `Flux's Kustomization ${kustomization} ${does} at its next run, unless it is suspended`;
  const release = labels['helm.toolkit.fluxcd.io/name'];
  return release && `Flux's HelmRelease ${release} ${does} at an upgrade, or if it corrects drift`;
}

function byAutoscaler(
  { kind, metadata: own }: Workload,
  { autoscalers }: Reconcilers,
  replicas: number,
): string | undefined {
  const autoscaler = autoscalers.find(
    ({ spec: { scaleTargetRef: target } }) => target.kind === kind && target.name === own.name,
  );
  if (!autoscaler) return undefined;
  const owner = controllerOf(autoscaler);
  if (owner?.kind === 'ScaledObject') return `the KEDA autoscaler ${owner.name} scales it back`;
  // Kubernetes switches an autoscaler off while its target is below a minimum that is above zero.
  return autoscaler.spec.minReplicas === 0 || replicas > 0
    ? `the autoscaler ${autoscaler.metadata.name} scales it back`
    : `the autoscaler ${autoscaler.metadata.name} rests while it is at zero, and overrides its replicas afterwards`;
}

function byOperator(workload: Workload, _: Reconcilers, { may }: Undoing): string | undefined {
  const owner = controllerOf(workload);
  return owner && `the operator of the ${owner.kind} ${owner.name} may ${may}`;
}

function byOwners(workload: Workload, reconcilers: Reconcilers, undoing: Undoing): string[] {
  return [byArgo, byFlux, byOperator].flatMap((rule) => rule(workload, reconcilers, undoing) || []);
}

export function whatUndoesScaling(workload: Workload, reconcilers: Reconcilers, replicas: number): string[] {
  const byItsAutoscaler = byAutoscaler(workload, reconcilers, replicas) ?? [];
  return [
    byOwners(workload, reconcilers, { does: 'scales it back', may: 'scale it back' }),
    byItsAutoscaler,
  ].flat();
}

export function whatUndoesRollback(workload: Workload, reconcilers: Reconcilers): string[] {
  return byOwners(workload, reconcilers, { does: 'rolls it forward again', may: 'roll it forward again' });
}

/** A restart can't be undone. But it is a mark on the template, and taking that off restarts the pods once more. */
export function whatUndoesRestart(workload: Workload, reconcilers: Reconcilers): string[] {
  const may = "take the restart's mark off, and so restart it again,";
  return byOwners(workload, reconcilers, { does: `may ${may}`, may: may.slice(0, -1) });
}
