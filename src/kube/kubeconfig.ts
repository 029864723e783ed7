import { readFileSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { createRequire } from 'node:module';
import { dirname, resolve } from 'node:path';
import type { Cluster, KubeConfig, User } from '@kubernetes/client-node';
import { newClusters, newContexts, newUsers } from '@kubernetes/client-node/dist/config_types.js';
import { parse } from 'yaml';
import { codeOf, messageOf, UsageError } from '../common/errors.ts';

// The client library's `KubeConfig` imports a class for every kind in Kubernetes, which takes more memory than all
// of Slipway's other libraries together. So it is loaded only for a login that needs it.

/** What a request needs from a kubeconfig. */
export interface KubeLogin extends Pick<KubeConfig, 'getCurrentCluster' | 'getCurrentUser'> {
  applyToHTTPSOptions(options: RequestOptions): Promise<void>;
}

/** The client library's own reading of the file. */
export function loadKubeconfig(file: string, context?: string): KubeConfig {
  const library: { KubeConfig: typeof KubeConfig } = createRequire(import.meta.url)(
    '@kubernetes/client-node',
  );
  const config = new library.KubeConfig();
  try {
    config.loadFromFile(file);
  } catch (error) {
    throw new UsageError(
      `Can't read the kubeconfig ${file}: ${codeOf(error) ?? messageOf(error).split('\n')[0]}`,
    );
  }
  if (context) config.setCurrentContext(context);
  if (!config.getCurrentCluster()?.server.startsWith('https://')) {
    throw new UsageError(
      `The kubeconfig ${file} has no context "${config.getCurrentContext()}" with an https server.`,
    );
  }
  return config;
}

/** Certificates and tokens are applied here. Plugins, proxies, and a file with a fault in it go to the library. */
export function loadLogin(file: string, context?: string): KubeLogin {
  const { cluster, user } = entriesOf(file, context);
  if (!cluster?.server.startsWith('https://') || cluster.proxyUrl || !user || !isPlain(user))
    return loadKubeconfig(file, context);

  // Files are read for each request, so that a renewed certificate is picked up.
  const pem = (path?: string, data?: string): Buffer | undefined =>
    path ? readFileSync(resolve(dirname(file), path)) : data ? Buffer.from(data, 'base64') : undefined;
  return {
    getCurrentCluster: () => cluster,
    getCurrentUser: () => user,
    async applyToHTTPSOptions(options) {
      options.ca = pem(cluster.caFile, cluster.caData);
      options.cert = pem(user.certFile, user.certData);
      options.key = pem(user.keyFile, user.keyData);
      if (cluster.skipTLSVerify) options.rejectUnauthorized = false;
      if (cluster.tlsServerName) options.servername = cluster.tlsServerName;
      if (user.token) options.headers = { ...options.headers, Authorization: `Bearer ${user.token}` };
    },
  };
}

function isPlain({ exec, authProvider, username, impersonateUser }: User): boolean {
  return !(exec || authProvider || username || impersonateUser);
}

function entriesOf(file: string, context: string | undefined): { cluster?: Cluster; user?: User } {
  try {
    const config = parse(readFileSync(file, 'utf8'), { merge: true, logLevel: 'error' });
    const chosen = newContexts(config.contexts).find(
      ({ name }) => name === (context || config['current-context']),
    );
    return {
      cluster: newClusters(config.clusters).find(({ name }) => name === chosen?.cluster),
      user: newUsers(config.users).find(({ name }) => name === chosen?.user),
    };
  } catch {
    return {};
  }
}
