import { existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { certificateIn } from '../common/certificate.ts';
import { codeOf, messageOf, raise, UsageError } from '../common/errors.ts';
import { MOST_BYTES, requireModest, tooDeep } from '../common/file-limits.ts';
import { nearest } from '../common/names.ts';
import { readText } from '../common/text-file.ts';
import { KubeConfig, loadYaml } from './client-library.ts';
import { type KubeLogin, loginOf } from './login.ts';

interface WrittenUser {
  token?: string;
  tokenFile?: string;
  'token-file'?: string;
  exec?: { command: string };
}

/** The library knows `tokenFile` only as an auth provider's, and looks for a plugin in the working directory. */
function forLibrary(
  { tokenFile, 'token-file': file = tokenFile, exec, ...user }: WrittenUser,
  folder: string,
): object {
  if (user.token) return user;
  if (file) return { ...user, 'auth-provider': { config: { tokenFile: resolve(folder, file) } } };
  return {
    ...user,
    exec: exec?.command.includes('/') ? { ...exec, command: resolve(folder, exec.command) } : exec,
  };
}

function parseYaml(text: string): { users?: { user?: WrittenUser }[] } {
  try {
    return loadYaml(text);
  } catch (error) {
    // The library stops at a depth of its own, beyond Slipway's.
    throw messageOf(error).startsWith('nesting exceeded') ? tooDeep() : error;
  }
}

function parseKubeconfig(text: string, folder: string): KubeConfig {
  const written = parseYaml(text) ?? raise(new Error('it is empty'));
  requireModest(written);
  const users = written.users?.map((entry) => ({ ...entry, user: forLibrary(entry.user ?? {}, folder) }));
  const config = new KubeConfig();
  // To kubectl, a name or a token of digits is text too.
  const json = JSON.stringify({ ...written, users }, (_, value) =>
    typeof value === 'number' ? `${value}` : value,
  );
  config.loadFromString(json, { onInvalidEntry: 'filter' });
  config.makePathsAbsolute(folder);
  return config;
}

function readOne(file: string): KubeConfig {
  try {
    return parseKubeconfig(readText(file, MOST_BYTES.kubeconfig), dirname(resolve(file)));
  } catch (error) {
    // The rest of a YAML error quotes the file, secrets and all.
    const reason =
      error instanceof Error && 'errno' in error ? codeOf(error) : messageOf(error).split('\n')[0];
    throw new UsageError(`Can't read the kubeconfig ${file}: ${reason}`);
  }
}

/** Files merge as `$KUBECONFIG`'s do: the first to define a name wins, and one that doesn't exist is passed over. */
export function readKubeconfig(files: string | string[]): KubeConfig {
  const all = [files].flat();
  const present = all.filter((file) => existsSync(file));
  const parts = (present.length > 0 ? present : all).map(readOne);
  const merged = new KubeConfig();
  // Its own `mergeConfig` refuses a name that two files define.
  merged.loadFromOptions({
    currentContext: parts.find(({ currentContext }) => currentContext)?.currentContext ?? '',
    contexts: parts.flatMap(({ contexts }) => contexts),
    clusters: parts.flatMap(({ clusters }) => clusters),
    users: parts.flatMap(({ users }) => users),
  });
  return merged;
}

function loginIn(config: KubeConfig, what: string, context?: string): KubeLogin {
  const wanted = context || config.currentContext;
  const chosen = config.getContextObject(wanted);
  const cluster = chosen && config.getCluster(chosen.cluster);
  if (!chosen || !cluster?.server.startsWith('https://')) {
    const others = chosen ? [] : nearest(wanted, [...new Set(config.contexts.map(({ name }) => name))]);
    const hint = others.length > 0 ? ` Nearest: ${others.join(', ')}.` : '';
    throw new UsageError(`${what} has no context "${wanted}" with an https server.${hint}`);
  }
  const user = chosen.user ? config.getUser(chosen.user) : { name: 'nobody' };
  if (!user)
    throw new UsageError(`${what} has no user "${chosen.user}", whom the context "${wanted}" names.`);
  return loginOf(cluster, user);
}

export function loadKubeconfig(files: string | string[], context?: string): KubeLogin {
  return loginIn(readKubeconfig(files), `The kubeconfig ${[files].flat().join(', ')}`, context);
}

/** The login in a server's own kubeconfig, which is read when it is first needed and stays in memory. */
export function serversOwnLogin(read: () => Promise<string>): KubeLogin {
  let login: Promise<KubeLogin> | undefined;
  const forget = (): void => {
    login = undefined;
  };
  return {
    server: new URL('https://localhost'),
    secrets: [],
    forget,
    async requestOptions() {
      login ??= read().then((text) => loginIn(parseKubeconfig(text, '/'), "The server's own kubeconfig"));
      login.catch(forget);
      return await (await login).requestOptions();
    },
  };
}

/**
 * A copy of a server's own kubeconfig keeps its old expiry. Once that has passed, the same login is taken from a server,
 * so a running bot needs no restart. Any other login is left to expire: this must never give Slipway more rights.
 */
export function outlastingItsCopy(login: KubeLogin, ofServers: KubeLogin): KubeLogin {
  let known: { pem: string; copyExpiresAt: number } | undefined;
  return {
    ...login,
    forget() {
      login.forget();
      ofServers.forget();
    },
    async requestOptions() {
      const options = await login.requestOptions();
      const pem = String(options.cert ?? '');
      if (known?.pem !== pem) {
        const own = certificateIn(pem);
        const isCopy = own?.subject.split('\n').includes('CN=system:admin');
        known = { pem, copyExpiresAt: own && isCopy ? own.expiresAt : Number.POSITIVE_INFINITY };
      }
      if (Date.now() < known.copyExpiresAt) return options;
      const { cert, key } = await ofServers.requestOptions().catch(() => options);
      return { ...options, cert, key };
    },
  };
}

/** Where a kubeconfig's user keeps a client certificate, as the files are now. Nothing for any other login. */
export function clientCertificateIn(
  files: string | string[],
  context?: string,
): { certFile: string; keyFile: string } | { certData: string; keyData: string } | undefined {
  const config = readKubeconfig(files);
  const user = config.getUser(config.getContextObject(context || config.currentContext)?.user ?? '');
  const { certFile, keyFile, certData, keyData } = user ?? {};
  if (certData && keyData) return { certData, keyData };
  return certFile && keyFile ? { certFile, keyFile } : undefined;
}
