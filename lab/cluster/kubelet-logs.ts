import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:https';
import type { KubeApi } from '../../src/kube/api.ts';
import { urlOf } from '../http.ts';
import { PORTS } from '../site.ts';
import { CRASH } from './kubelets.ts';
import type { ClusterParts } from './node-service.ts';
import { podSchema } from './resources.ts';

const REQUESTS_LOGGED = 60;

async function containerLog(api: KubeApi, { pathname, searchParams }: URL): Promise<[number, string]> {
  const [, namespace, name, container] = /^\/containerLogs\/([^/]+)\/([^/]+)\/([^/]+)$/.exec(pathname) ?? [];
  const pod = name && (await api.get(`/api/v1/namespaces/${namespace}/pods/${name}`, podSchema));
  if (!pod) return [404, `pod "${name}" does not exist`];
  const status = pod.status.containerStatuses?.find((one) => one.name === container);
  const which = `container "${container}" in pod "${name}"`;
  if (!status) return [400, `${which} is waiting to start: ContainerCreating`];
  if (searchParams.get('previous') === 'true' && !status.lastState?.terminated)
    return [400, `previous terminated ${which} not found`];
  const lines = [
    `${container} is listening on :8080`,
    ...Array.from({ length: REQUESTS_LOGGED }, (_, n) => `GET /orders/${n + 1} 200`),
    ...(pod.metadata.annotations[CRASH]?.split('\n') ?? []),
  ];
  return [200, `${lines.slice(-Number(searchParams.get('tailLines'))).join('\n')}\n`];
}

/** The one route of a kubelet's own server that the lab has. The real API server calls it for a pod's log. */
export async function serveContainerLogs(
  { site, pki, kubelets, controlPlane }: ClusterParts,
  node: string,
): Promise<void> {
  const [cert, key] = await Promise.all([readFile(pki.server.cert), readFile(pki.server.key)]);
  const server = createServer({ cert, key }, (request, response) => {
    if (!kubelets.isUp(node)) return void request.socket.destroy();
    containerLog(controlPlane.api, urlOf(request)).then(
      ([status, text]) => response.writeHead(status, { 'content-type': 'text/plain' }).end(text),
      () => request.socket.destroy(),
    );
  });
  site.stopping.signal.addEventListener('abort', () => server.close().closeAllConnections());
  await once(server.listen(PORTS.kubelet, site.addressOf(node)), 'listening');
}
