export const podSpec = (rest = {}) => ({ containers: [{ name: 'app', image: 'lab/app' }], ...rest });

export const namespace = (name) => ({ apiVersion: 'v1', kind: 'Namespace', metadata: { name } });

export function workload(kind, name, { replicas = 1, spec = {}, annotations, namespace = 'default' } = {}) {
  const labels = { app: name };
  return {
    apiVersion: 'apps/v1',
    kind,
    metadata: { name, namespace },
    spec: {
      ...(kind !== 'DaemonSet' && { replicas }),
      selector: { matchLabels: labels },
      template: { metadata: { labels, annotations }, spec: podSpec(spec) },
    },
  };
}

export const pinnedTo = (node) => ({ nodeSelector: { 'kubernetes.io/hostname': node } });

export const budget = (name, app = name, namespace = 'default') => ({
  apiVersion: 'policy/v1',
  kind: 'PodDisruptionBudget',
  metadata: { name, namespace },
  spec: { maxUnavailable: 0, selector: { matchLabels: { app } } },
});

/** A pod on this node that its disruption budget will not let go. Returns the way to free it. */
export async function blockDrainOf(lab, node) {
  await lab.apply(workload('Deployment', 'db', { spec: pinnedTo(node) }), budget('db'));
  await lab.kubectl('wait', 'pdb/db', '--for=jsonpath={.status.currentHealthy}=1', '--timeout=60s');
  return () => lab.kubectl('delete', 'pdb/db', 'deployment/db', '--ignore-not-found', '--cascade=foreground');
}

/** No two pods of this app may share a node. */
export const apart = (app) => ({
  affinity: {
    podAntiAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: [
        { topologyKey: 'kubernetes.io/hostname', labelSelector: { matchLabels: { app } } },
      ],
    },
  },
});

export const job = (name, spec = {}, pod = {}) => ({
  apiVersion: 'batch/v1',
  kind: 'Job',
  metadata: { name },
  spec: { ...spec, template: { spec: podSpec({ restartPolicy: 'Never', ...pod }) } },
});
