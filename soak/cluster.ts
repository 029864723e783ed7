import { writeFile } from 'node:fs/promises';
import type { Lab } from '../lab/lab.ts';
import { profileNamed, type Topology } from '../lab/topology.ts';
import { until } from '../lab/wait.ts';
import { kubectl } from './kubectl.ts';

export const APPS_NAMESPACE = 'soak';

/** The k3s profile, and an agent from the installer: only that kind of node is ever uninstalled. */
export const TOPOLOGY: Topology = {
  distribution: 'k3s',
  nodes: [...profileNamed('k3s').nodes, { name: 'metal-1', role: 'agent' }],
};

/** Longer than a lab machine's restart, so a run that waits only for the Node outruns the pods. */
const START_MS = 8000;

const oneOnEachNode = (app: string): object => ({
  podAntiAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: [
      { topologyKey: 'kubernetes.io/hostname', labelSelector: { matchLabels: { app } } },
    ],
  },
});

/** Each app's affinity. Neither has a disruption budget, so only Slipway's own care keeps it up. */
const APPS = { ledger: oneOnEachNode('ledger'), mailer: {} };

function deployment(app: string, affinity: object): object {
  return {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: app, namespace: APPS_NAMESPACE },
    spec: {
      replicas: 3,
      selector: { matchLabels: { app } },
      template: {
        metadata: { labels: { app }, annotations: { 'lab/start-ms': String(START_MS) } },
        spec: { affinity, containers: [{ name: app, image: `lab/${app}` }] },
      },
    },
  };
}

/** Returns once every replica is Ready. */
export async function installApps(lab: Lab): Promise<void> {
  const file = lab.site.path('apps.json');
  const items = [
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: APPS_NAMESPACE } },
    ...Object.entries(APPS).map(([app, affinity]) => deployment(app, affinity)),
  ];
  await writeFile(file, JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
  const patiently = { signal: lab.site.stopping.signal };
  await until('the API', () => kubectl(lab, 'apply', '--validate=false', `--filename=${file}`), patiently);
  const wait = ['wait', `--namespace=${APPS_NAMESPACE}`, '--for=jsonpath={.status.readyReplicas}=3'];
  await until('the apps', () => kubectl(lab, ...wait, 'deployments', '--all'), patiently);
}

/** The physical machine that a node is, or is on. */
export function hostOf({ site }: Lab, machine: string): string {
  return site.topology.nodes.find(({ name }) => name === machine)?.host ?? machine;
}
