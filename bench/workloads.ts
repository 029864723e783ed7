import { randomUUID } from 'node:crypto';
import { Kubelets } from '../lab/cluster/kubelets.ts';
import { create } from '../lab/cluster/objects.ts';
import { MINUTE, SECOND, sleep, withTimeLimit } from '../src/common/time.ts';
import { follow } from '../src/kube/follow.ts';
import { listNodes, listPods } from '../src/kube/nodes.ts';
import { isTrue, type Pod, podSchema } from '../src/kube/objects.ts';
import { check } from './measurement.ts';
import type { Rig } from './rig.ts';

const DEPLOYMENTS = '/apis/apps/v1/namespaces/default/deployments';
const PATIENCE_MS = 5 * MINUTE;
/** Nearer a real kubelet's 10 s than the lab's 3 s, and still inside the lab's grace period. */
const LEASE_EVERY_MS = 8 * SECOND;

/** With what a chart usually sets, so that a pod weighs about what a real one does. */
const container = {
  name: 'app',
  image: 'registry.example/team/app:1.2.3',
  ports: [{ name: 'http', containerPort: 8080 }],
  env: Array.from({ length: 8 }, (_, index) => ({ name: `SETTING_${index}`, value: `value-${index}` })),
  resources: { requests: { cpu: '10m', memory: '32Mi' }, limits: { memory: '64Mi' } },
  readinessProbe: { httpGet: { path: '/ready', port: 'http' } },
};

export function addDeployment(rig: Rig, name: string, replicas: number, podSpec: object = {}): Promise<void> {
  const labels = { app: name };
  return create(rig.api, DEPLOYMENTS, {
    metadata: { name },
    spec: {
      replicas,
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers: [container], ...podSpec } },
    },
  });
}

export function scale(rig: Rig, name: string, replicas: number): Promise<void> {
  return rig.api.merge(`${DEPLOYMENTS}/${name}`, { spec: { replicas } });
}

/** Waits until every pod is Ready and none is leaving, and until they are as the caller wants them. */
export async function untilSettled(rig: Rig, isAsWanted: (pods: Pod[]) => boolean): Promise<Pod[]> {
  for (const deadline = Date.now() + PATIENCE_MS; ; ) {
    const pods = await listPods(rig.api);
    if (pods.every((pod) => isTrue(pod, 'Ready') && !pod.metadata.deletionTimestamp) && isAsWanted(pods))
      return pods;
    check(Date.now() < deadline, 'The pods did not settle');
    // A long list is work for the API server, which has the pods to start.
    await sleep(250 + pods.length, rig.signal);
  }
}

/** Those that a drain moves: the DaemonSets have namespaces of their own. */
export function movable(pods: Iterable<Pod>, node?: string): Pod[] {
  return [...pods].filter(
    ({ metadata, spec }) =>
      ['default', 'shop'].includes(metadata.namespace) && (node === undefined || spec.nodeName === node),
  );
}

/** Watches the node's pods from before the work begins, and returns the moment at which they first were so. */
export async function momentWhen(
  rig: Rig,
  node: string,
  isSo: (pods: Pod[]) => boolean,
  work: () => Promise<unknown>,
): Promise<number> {
  return await withTimeLimit(PATIENCE_MS, rig.signal, async (signal) => {
    let moment: number | undefined;
    await new Promise<void>((isWatching, reject) => {
      signal.addEventListener('abort', () => reject(signal.reason));
      void follow(rig.api, {
        path: '/api/v1/pods',
        schema: podSchema,
        query: { fieldSelector: `spec.nodeName=${node}` },
        signal,
        onChange(pods) {
          if (isSo(movable(pods.values()))) moment ??= performance.now();
          isWatching();
        },
      });
    });
    check(moment === undefined, `There was nothing to do on ${node}`);
    await work();
    while (moment === undefined) await sleep(10, signal);
    return moment;
  });
}

/** Nodes that have a simulated kubelet, and no machine. */
export class ExtraNodes {
  readonly names: string[] = [];
  readonly #kubelets: Kubelets;

  constructor(private readonly rig: Rig) {
    this.#kubelets = new Kubelets(rig.api, rig.signal, LEASE_EVERY_MS);
  }

  /** Returns the new ones, once the cluster has this many Ready Nodes in all. */
  async growTo(total: number): Promise<string[]> {
    const { api, signal } = this.rig;
    const added = Array.from(
      { length: total - (await listNodes(api)).length },
      (_, index) => `node-${this.names.length + index + 1}`,
    );
    this.names.push(...added);
    for (const node of added) {
      this.#kubelets.start({
        node,
        address: '127.0.0.1',
        bootId: randomUUID(),
        machineId: randomUUID(),
        version: 'v1.34.3+k3s1',
        registration: { labels: {}, taints: [], finalizers: [] },
        annotations: {},
      });
    }
    while ((await listNodes(api)).filter((node) => isTrue(node, 'Ready')).length < total)
      await sleep(500, signal);
    return added;
  }
}
