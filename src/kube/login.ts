import { readFileSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { Failure, messageOf } from '../common/errors.ts';
import { MOST_BYTES, requireSize } from '../common/file-limits.ts';
import { MINUTE } from '../common/time.ts';
import { type Cluster, KubeConfig, type User } from './client-library.ts';

/** What a request needs from a kubeconfig. */
export interface KubeLogin {
  server: URL;
  /** For the redactor. */
  secrets: string[];
  /** Its certificates and headers. It has an `agent` only if it must go through a proxy. */
  requestOptions(): Promise<RequestOptions>;
  /** Drops credentials that the API has refused, so that they are read or fetched again. */
  forget(): void;
}

/** The library would run a plugin for every request, unless its credential names an expiry. */
const REUSE_MS = MINUTE;
const PLUGIN_TIMEOUT_S = 30;

/** The library gives a plugin no deadline, an open standard input, and not the variable that kubectl gives it. */
function asKubectlRunsIt({ exec }: User, cluster: Cluster): object {
  const { command, args, env, provideClusterInfo } = exec;
  const described = {
    server: cluster.server,
    'tls-server-name': cluster.tlsServerName,
    'insecure-skip-tls-verify': cluster.skipTLSVerify || undefined,
    'certificate-authority-data': cluster.caFile ? readFileSync(cluster.caFile, 'base64') : cluster.caData,
  };
  const info = {
    kind: 'ExecCredential',
    apiVersion: exec.apiVersion ?? 'client.authentication.k8s.io/v1beta1',
    spec: { interactive: false, cluster: provideClusterInfo ? described : undefined },
  };
  return {
    command: 'sh',
    args: ['-c', `exec timeout ${PLUGIN_TIMEOUT_S} "$@" < /dev/null`, 'sh', command, ...(args ?? [])],
    env: [...(env ?? []), { name: 'KUBERNETES_EXEC_INFO', value: JSON.stringify(info) }],
  };
}

/** The library's error for a plugin's output quotes it, and it may hold a token. */
function pluginFailure({ exec: { command, installHint } }: User, error: unknown): Failure {
  const what = `The kubeconfig's plugin ${command}`;
  if (error instanceof SyntaxError || error instanceof TypeError)
    return new Failure(`${what} printed no ExecCredential`);
  return new Failure(
    `${what} failed: ${messageOf(error).trim() || 'it gave no reason'} ${installHint ?? ''}`.trim(),
  );
}

export function loginOf(cluster: Cluster, user: User): KubeLogin {
  let config: KubeConfig | undefined;
  let latest: { options: Promise<RequestOptions>; at: number } | undefined;

  const apply = async (): Promise<RequestOptions> => {
    for (const file of [cluster.caFile, user.certFile, user.keyFile, user.authProvider?.config?.tokenFile])
      if (file) requireSize(file, MOST_BYTES.secret);
    if (!config) {
      config = new KubeConfig();
      config.loadFromClusterAndUser(cluster, { ...user, exec: user.exec && asKubectlRunsIt(user, cluster) });
    }
    const headers: Record<string, string> = {};
    const options: RequestOptions = { headers };
    await config.applyToHTTPSOptions(options).catch((error) => {
      latest = undefined;
      throw user.exec ? pluginFailure(user, error) : error;
    });
    // The library keeps the newline at the end of a token's file.
    if (headers.Authorization) headers.Authorization = headers.Authorization.trim();
    return cluster.proxyUrl ? options : { ...options, agent: undefined };
  };

  return {
    server: new URL(cluster.server),
    secrets: [user.token, user.password, user.keyData].flatMap((secret) => secret || []),
    requestOptions() {
      if (!latest || !user.exec || Date.now() - latest.at > REUSE_MS)
        latest = { options: apply(), at: Date.now() };
      return latest.options;
    },
    forget() {
      [config, latest] = [undefined, undefined];
    },
  };
}
