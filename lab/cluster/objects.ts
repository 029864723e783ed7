import { pause, SECOND } from '../../src/common/time.ts';
import { hasStatus, type KubeApi } from '../../src/kube/api.ts';
import { follow } from '../../src/kube/follow.ts';
import { type Metadata, type Resource, resourceSchema } from './resources.ts';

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

const debug = (error: unknown): unknown => process.env.SLIPWAY_LAB_DEBUG && console.error(error);

/** Does its work once for each object of a kind. It watches, so a kind that nobody uses costs nothing. */
export function onEachNew<Spec, Status>(
  api: KubeApi,
  path: string,
  signal: AbortSignal,
  work: (object: Resource<Spec, Status>) => Promise<unknown>,
): void {
  const seen = new Set<string>();
  void follow(api, {
    ...{ path, signal, schema: resourceSchema<Spec, Status>() },
    onChange(_, changed) {
      for (const object of changed.filter(({ metadata }) => !seen.has(metadata.uid))) {
        seen.add(object.metadata.uid);
        work(object).catch(debug);
      }
    },
  });
}

/** For a kind whose status is a subresource, which a create leaves out. */
export async function createWithStatus(
  api: KubeApi,
  path: string,
  {
    status,
    ...body
  }: { metadata: { name: string; [field: string]: unknown }; status: object; [field: string]: unknown },
): Promise<void> {
  await create(api, path, body);
  await api.merge(`${path}/${body.metadata.name}/status`, { status });
}

export const timestamp = (at = Date.now()): string => new Date(at).toISOString().replace(/\.\d+/, '');

/** Like a real controller, it meets any error by trying again. */
export async function reconcileUntil(signal: AbortSignal, reconcile: () => Promise<void>): Promise<void> {
  while (!signal.aborted) {
    await reconcile().catch(debug);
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
