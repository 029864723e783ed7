import { existsSync, readFileSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { createRequire } from 'node:module';
import { dirname, resolve } from 'node:path';
import type { Cluster, KubeConfig, User } from '@kubernetes/client-node';
import { parse } from 'yaml';
import { z } from 'zod';
import { codeOf, messageOf, raise, UsageError } from '../common/errors.ts';
import { nearest } from '../common/names.ts';
import { readText } from '../common/text-file.ts';
import { ExecPlugin, execSettings } from './exec-plugin.ts';

// The client library's `KubeConfig` imports a class for every kind in Kubernetes, which takes more memory than all
// of Slipway's other libraries together. So it is loaded only for a login that needs it.

/** What a request needs from a kubeconfig. */
export interface KubeLogin extends Pick<KubeConfig, 'getCurrentCluster' | 'getCurrentUser'> {
  applyToHTTPSOptions(options: RequestOptions): Promise<void>;
  /** Drops credentials that the API has refused. True if new ones can be fetched. */
  forget?(): boolean;
}

type Login = User & { tokenFile?: string };

/** One or more files, merged as kubectl merges `$KUBECONFIG`: the first to define a name wins. */
export interface Kubeconfig {
  currentContext?: string;
  contexts: { name: string; cluster: string; user?: string }[];
  clusters: Cluster[];
  users: Login[];
}

const text = z
  .union([z.string(), z.number()])
  .nullish()
  .transform((value) => String(value ?? '') || undefined);
const named = <T extends z.ZodRawShape>(shape: T) =>
  z
    .array(z.object({ name: z.coerce.string(), ...shape }))
    .nullish()
    .transform((entries) => entries ?? []);

const fileSchema = z.object({
  'current-context': text,
  contexts: named({ context: z.object({ cluster: text, user: text }).nullish() }),
  clusters: named({
    cluster: z
      .object({
        server: text,
        'certificate-authority': text,
        'certificate-authority-data': text,
        'insecure-skip-tls-verify': z.boolean().nullish(),
        'tls-server-name': text,
        'proxy-url': text,
      })
      .nullish(),
  }),
  users: named({
    user: z
      .object({
        'client-certificate': text,
        'client-certificate-data': text,
        'client-key': text,
        'client-key-data': text,
        token: text,
        tokenFile: text,
        'token-file': text,
        username: text,
        password: text,
        as: text,
        exec: execSettings.nullish(),
        'auth-provider': z.unknown().optional(),
      })
      .nullish(),
  }),
});

function unreadable(file: string, error: unknown): UsageError {
  const [issue] = error instanceof z.ZodError ? error.issues : [];
  const isSystemError = error instanceof Error && 'errno' in error;
  const reason = issue
    ? `${issue.path.join('.') || 'top level'}: ${issue.message}`
    : isSystemError
      ? codeOf(error)
      : messageOf(error).split('\n')[0];
  return new UsageError(`Can't read the kubeconfig ${file}: ${reason}`);
}

function readOne(file: string): Kubeconfig {
  let content: z.output<typeof fileSchema>;
  try {
    content = fileSchema.parse(parse(readText(file), { merge: true, logLevel: 'error' }));
  } catch (error) {
    throw unreadable(file, error);
  }
  const beside = (path: string | undefined): string | undefined => path && resolve(dirname(file), path);
  return {
    currentContext: content['current-context'],
    contexts: content.contexts.map(({ name, context }) => ({
      name,
      cluster: context?.cluster ?? '',
      user: context?.user,
    })),
    clusters: content.clusters.map(({ name, cluster }) => ({
      name,
      server: cluster?.server?.replace(/\/$/, '') ?? '',
      caFile: beside(cluster?.['certificate-authority']),
      caData: cluster?.['certificate-authority-data'],
      skipTLSVerify: cluster?.['insecure-skip-tls-verify'] === true,
      tlsServerName: cluster?.['tls-server-name'],
      proxyUrl: cluster?.['proxy-url'],
    })),
    users: content.users.map(({ name, user }) => ({
      name,
      certFile: beside(user?.['client-certificate']),
      certData: user?.['client-certificate-data'],
      keyFile: beside(user?.['client-key']),
      keyData: user?.['client-key-data'],
      token: user?.token,
      tokenFile: beside(user?.tokenFile ?? user?.['token-file']),
      username: user?.username,
      password: user?.password,
      impersonateUser: user?.as,
      authProvider: user?.['auth-provider'],
      // A bare name is looked up on the PATH.
      exec: user?.exec?.command.includes('/')
        ? { ...user.exec, command: beside(user.exec.command) }
        : user?.exec,
    })),
  };
}

/** Of several files, those that don't exist are passed over. */
export function readKubeconfig(files: string | string[]): Kubeconfig {
  const all = [files].flat();
  const present = all.filter((file) => existsSync(file));
  const parts = (present.length > 0 ? present : all).map(readOne);
  return {
    currentContext: parts.find(({ currentContext }) => currentContext)?.currentContext,
    contexts: parts.flatMap(({ contexts }) => contexts),
    clusters: parts.flatMap(({ clusters }) => clusters),
    users: parts.flatMap(({ users }) => users),
  };
}

function choose(files: string | string[], context: string | undefined): { cluster: Cluster; user: Login } {
  const { currentContext, contexts, clusters, users } = readKubeconfig(files);
  const wanted = context || currentContext || '';
  const what = `The kubeconfig ${[files].flat().join(', ')}`;
  const chosen = contexts.find(({ name }) => name === wanted);
  const cluster = clusters.find(({ name }) => name === chosen?.cluster);
  if (!cluster?.server.startsWith('https://')) {
    const others = chosen ? [] : nearest(wanted, [...new Set(contexts.map(({ name }) => name))]);
    const hint = others.length > 0 ? ` Nearest: ${others.join(', ')}.` : '';
    throw new UsageError(`${what} has no context "${wanted}" with an https server.${hint}`);
  }
  if (!chosen?.user) return { cluster, user: { name: '' } };
  const user =
    users.find(({ name }) => name === chosen.user) ??
    raise(new UsageError(`${what} has no user "${chosen.user}", whom the context "${wanted}" names.`));
  return { cluster, user };
}

function newLibraryConfig(): KubeConfig {
  const library: { KubeConfig: typeof KubeConfig } = createRequire(import.meta.url)(
    '@kubernetes/client-node',
  );
  return new library.KubeConfig();
}

function inLibrary(cluster: Cluster, user: Login): KubeConfig {
  const config = newLibraryConfig();
  config.loadFromClusterAndUser(cluster, { ...user, token: tokenOf(user) });
  return config;
}

/** The client library's own reading of the file. */
export function loadKubeconfig(file: string, context?: string): KubeConfig {
  const config = newLibraryConfig();
  try {
    config.loadFromFile(file);
  } catch (error) {
    throw unreadable(file, error);
  }
  if (context) config.setCurrentContext(context);
  if (!config.getCurrentCluster()?.server.startsWith('https://')) {
    throw new UsageError(
      `The kubeconfig ${file} has no context "${config.getCurrentContext()}" with an https server.`,
    );
  }
  return config;
}

const tokenOf = ({ token, tokenFile }: Login): string | undefined =>
  token ?? (tokenFile && readFileSync(tokenFile, 'utf8').trim());

const pem = (path?: string, data?: string): Buffer | undefined =>
  path ? readFileSync(path) : data ? Buffer.from(data, 'base64') : undefined;

/** Certificates, tokens and plugins are applied here. Proxies and the older kinds of login go to the library. */
export function loadLogin(files: string | string[], context?: string): KubeLogin {
  const { cluster, user } = choose(files, context);
  if (cluster.proxyUrl || user.authProvider || user.username || user.impersonateUser)
    return inLibrary(cluster, user);

  const describeCluster = (): object => ({
    server: cluster.server,
    'tls-server-name': cluster.tlsServerName,
    'insecure-skip-tls-verify': cluster.skipTLSVerify || undefined,
    'certificate-authority-data': pem(cluster.caFile, cluster.caData)?.toString('base64'),
  });
  const plugin = user.exec ? new ExecPlugin(user.exec, describeCluster) : undefined;
  return {
    getCurrentCluster: () => cluster,
    getCurrentUser: () => user,
    forget() {
      plugin?.forget();
      return plugin !== undefined;
    },
    // Files are read for each request, so that a renewed certificate or token is picked up.
    async applyToHTTPSOptions(options) {
      const ownToken = tokenOf(user);
      const fetched = ownToken ? undefined : await plugin?.credential();
      const token = ownToken ?? fetched?.token;
      options.ca = pem(cluster.caFile, cluster.caData);
      options.cert = fetched?.clientCertificateData ?? pem(user.certFile, user.certData);
      options.key = fetched?.clientKeyData ?? pem(user.keyFile, user.keyData);
      if (cluster.skipTLSVerify) options.rejectUnauthorized = false;
      if (cluster.tlsServerName) options.servername = cluster.tlsServerName;
      if (token) options.headers = { ...options.headers, Authorization: `Bearer ${token}` };
    },
  };
}
