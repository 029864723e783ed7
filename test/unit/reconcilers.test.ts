import { expect, test } from 'vitest';
import { whatUndoesRestart, whatUndoesRollback, whatUndoesScaling } from '../../src/kube/reconcilers.ts';

const metadata = (name, rest) => ({
  name,
  namespace: 'apps',
  labels: {},
  annotations: {},
  ownerReferences: [],
  ...rest,
});
const owned = (kind) => ({ ownerReferences: [{ kind, name: 'owner', controller: true }] });
const application = (automated, name = 'web') => ({
  applications: [
    {
      metadata: metadata('site'),
      spec: { syncPolicy: { automated } },
      status: { resources: [{ kind: 'Deployment', namespace: 'apps', name }] },
    },
  ],
});
const autoscaler = (minReplicas, rest) => ({
  autoscalers: [
    {
      metadata: metadata('hpa', rest),
      spec: { minReplicas, scaleTargetRef: { kind: 'Deployment', name: 'web' } },
    },
  ],
});
const byFlux = { labels: { 'kustomize.toolkit.fluxcd.io/name': 'apps' } };

test.each([
  ['nothing', {}, {}],
  ["Helm's instance label", { labels: { 'app.kubernetes.io/instance': 'web' } }, {}],
  ["another workload's application", {}, application({ selfHeal: true }, 'db')],
  ['Argo CD with self-heal', {}, application({ selfHeal: true }), 'site scales it back at once'],
  [
    'Argo CD with automation switched off',
    {},
    application({ selfHeal: true, enabled: false }),
    'at its next sync',
  ],
  [
    'Argo CD in another cluster',
    { annotations: { 'argocd.argoproj.io/tracking-id': 'site:apps/Deployment:apps/web' } },
    {},
    'site may',
  ],
  ['Flux', byFlux, {}, 'Kustomization apps'],
  [
    'Flux, told to leave it alone',
    { ...byFlux, annotations: { 'kustomize.toolkit.fluxcd.io/reconcile': 'disabled' } },
    {},
  ],
  ['a HelmRelease', { labels: { 'helm.toolkit.fluxcd.io/name': 'web' } }, {}, 'HelmRelease web'],
  ['an autoscaler', {}, autoscaler(1), 'rests while it is at zero'],
  ['an autoscaler that scales from zero', {}, autoscaler(0), 'hpa scales it back'],
  ['KEDA', {}, autoscaler(1, owned('ScaledObject')), 'KEDA'],
  ['an operator', owned('Prometheus'), {}, 'the Prometheus owner'],
])('a pause under %s', (...[, own, around, warning]) => {
  const found = whatUndoesScaling(
    { kind: 'Deployment', metadata: metadata('web', own) },
    { applications: [], autoscalers: [], ...around },
    0,
  );
  expect(found).toEqual(warning ? [expect.stringContaining(warning)] : []);
});

test.each([
  [
    'a scaling',
    (...both) => whatUndoesScaling(...both, 3),
    ['site scales it back', 'apps scales it back', 'hpa scales it back'],
  ],
  ['a rollback', whatUndoesRollback, ['site rolls it forward again', 'apps rolls it forward again']],
  ['a restart', whatUndoesRestart, ["site may take the restart's mark off", 'and so restart it again']],
])('%s under Argo CD, Flux and an autoscaler', (_, whatUndoes, warnings) => {
  const found = whatUndoes(
    { kind: 'Deployment', metadata: metadata('web', byFlux) },
    { ...application({ selfHeal: true }), ...autoscaler(1) },
  );
  expect(found).toEqual(warnings.map((warning) => expect.stringContaining(warning)));
});
