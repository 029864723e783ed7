import { pause, SECOND } from '../../src/common/time.ts';
import { hasStatus, type KubeApi } from '../../src/kube/api.ts';
import type { Metadata } from './resources.ts';

// What the simulated controllers share.

const TICK_MS = SECOND / 2;

/** One that exists already is left as it is. */
export async function create(api: KubeApi, path: string, body: object): Promise<void> {
  await api.send('POST', path, { body }).catch((error) => {
    if (!hasStatus(error, 409)) throw error;
  });
}

export function dropFinalizer(
  api: KubeApi,
  path: string,
  { finalizers, resourceVersion }: Metadata,
  finalizer: string,
): Promise<void> {
  return api.merge(path, {
    metadata: { resourceVersion, finalizers: finalizers.filter((other) => other !== finalizer) },
  });
}

export function ownedBy(apiVersion: string, kind: string, { name, uid }: Metadata): object[] {
  return [{ apiVersion, kind, name, uid, controller: true }];
}

/** Like a real controller, it meets any error by trying again. */
export async function reconcileUntil(signal: AbortSignal, reconcile: () => Promise<void>): Promise<void> {
  while (!signal.aborted) {
    await reconcile().catch((error) => process.env.SLIPWAY_LAB_DEBUG && console.error(error));
    await pause(TICK_MS, signal);
  }
}

/** The spec of a Deployment or a StatefulSet. */
export function oneContainer(app: string, replicas: number): object {
  const labels = { app };
  return {
    replicas,
    selector: { matchLabels: labels },
    template: { metadata: { labels }, spec: { containers: [{ name: app, image: `lab/${app}` }] } },
  };
}
