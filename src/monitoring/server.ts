import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { codeOf, Failure, messageOf } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import { onStop } from '../runs/engine/stops.ts';
import { healthOf, type Watched } from './health.ts';
import { Metrics } from './metrics.ts';

interface Reply {
  status: number;
  body: string;
  headers?: Record<string, string>;
}

async function replyTo({ method, url }: IncomingMessage, watched: Watched, metrics: Metrics): Promise<Reply> {
  if (method !== 'GET' && method !== 'HEAD')
    return { status: 405, body: 'Only GET and HEAD.\n', headers: { allow: 'GET, HEAD' } };
  const path = url?.split('?')[0];
  if (path === '/metrics')
    return { status: 200, body: await metrics.text(), headers: { 'content-type': metrics.contentType } };
  if (path !== '/healthz') return { status: 404, body: 'Try /healthz or /metrics.\n' };
  const health = await healthOf(watched);
  return {
    status: health.status === 'down' ? 503 : 200,
    body: `${JSON.stringify(health)}\n`,
    headers: { 'content-type': 'application/json' },
  };
}

/** Serves `/healthz` and `/metrics` at an address that `listenAddress` has passed. Returns the way to stop. */
export async function serveMonitoring(listen: string, watched: Watched, log: Log): Promise<() => void> {
  const metrics = new Metrics(watched);
  const server = createServer(async (request, response) => {
    const { status, body, headers } = await replyTo(request, watched, metrics).catch((error): Reply => {
      log.error({ err: error }, 'A monitoring request failed');
      return { status: 500, body: 'See the log.\n' };
    });
    response.writeHead(status, { 'content-type': 'text/plain', ...headers }).end(body);
  });

  const colon = listen.lastIndexOf(':');
  // No resolver gets a say in what `localhost` means.
  const host = listen.slice(0, colon).replace('localhost', '127.0.0.1').replace(/[[\]]/g, '');
  await once(server.listen(Number(listen.slice(colon + 1)), host), 'listening').catch((error) => {
    const why = codeOf(error) === 'EADDRINUSE' ? 'another program listens there' : messageOf(error);
    throw new Failure(`Can't serve /healthz and /metrics on ${listen}: ${why}.`);
  });
  log.info({ listen }, 'Serving /healthz and /metrics');

  const stopCounting = onStop((run) => metrics.countStop(run));
  return () => {
    stopCounting();
    server.close().closeAllConnections();
  };
}
