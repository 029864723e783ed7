import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer, request } from 'node:https';
import { parse, stringify } from 'yaml';
import type { Pki } from '../cluster/pki.ts';
import { PORTS, type Site } from '../site.ts';

const PREFIX = '/k8s/clusters/c-m-7xk2lab';

/**
 * The way to the API that a kubeconfig from Rancher names: another port, a path, and a token that only Rancher knows.
 * Returns that kubeconfig, whose rights are the bot's.
 */
export async function serveRancherProxy(
  site: Site,
  pki: Pki,
  isAgentConnected: () => boolean,
): Promise<string> {
  const kubeconfig = parse(readFileSync(pki.botKubeconfig, 'utf8'));
  const [{ user }] = kubeconfig.users;
  const [inCluster, token] = [user.token, `kubeconfig-user-lab:${randomBytes(24).toString('hex')}`];
  const [ca, cert, key] = [pki.ca, pki.server.cert, pki.server.key].map((file) => readFileSync(file));

  const server = createServer({ cert, key }, (incoming, response) => {
    const { url = '', method, headers } = incoming;
    const refuse = (status: number, text: string): unknown =>
      response.headersSent ? response.destroy() : response.writeHead(status).end(text);
    if (headers.authorization !== `Bearer ${token}`)
      return refuse(401, 'Unauthorized 401: must authenticate');
    if (!url.startsWith(PREFIX)) return refuse(404, '404 page not found');
    if (!isAgentConnected()) return refuse(503, 'ClusterUnavailable 503: cluster agent disconnected');
    const outgoing = request(
      {
        host: site.vip,
        port: PORTS.api,
        path: url.slice(PREFIX.length),
        method,
        ca,
        headers: { ...headers, authorization: `Bearer ${inCluster}` },
      },
      (answer) =>
        answer
          .on('error', () => response.destroy())
          .pipe(response.writeHead(answer.statusCode ?? 502, answer.headers)),
    );
    response.on('close', () => response.writableFinished || outgoing.destroy());
    return incoming.pipe(outgoing.on('error', () => refuse(502, 'tunnel disconnect')));
  });
  await once(server.listen(PORTS.rancher, site.vip), 'listening');
  site.stopping.signal.addEventListener('abort', () => server.close().closeAllConnections());

  user.token = token;
  kubeconfig.clusters[0].cluster.server = `https://${site.vip}:${PORTS.rancher}${PREFIX}`;
  const file = site.path('pki/rancher.kubeconfig');
  writeFileSync(file, stringify(kubeconfig), { mode: 0o600 });
  return file;
}
