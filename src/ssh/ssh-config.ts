import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { homedir, hostname, userInfo } from 'node:os';
import { join, resolve } from 'node:path';
import { codeOf, Failure, messageOf, raise } from '../common/errors.ts';
import { MOST_BYTES, requireSize } from '../common/file-limits.ts';
import { SECOND } from '../common/time.ts';
import {
  allGuests,
  defaultSudo,
  type LoginKeys,
  loginKeysOf,
  type MachineSettings,
  machineNames,
  machineSettings,
  type SshLogin,
} from '../config/inventory.ts';
import type { Config } from '../config/schema.ts';
import { sshFile } from './ssh-files.ts';

// `ssh -G` reads the SSH config, so `Include`, `Match` and the order of precedence can't differ from `ssh`'s.

const SYSTEM_CONFIG = '/etc/ssh/ssh_config';
const UNSET_USER = 'slipway-unset';
const MOST_JUMPS = 8;

/** Every value of each keyword, in lower case, as `ssh -G` prints them. */
type Answer = Record<string, string[] | undefined>;

/** A container's user may have no entry. */
export function localUser(): { username: string; homedir: string } {
  try {
    return userInfo();
  } catch {
    return { username: 'root', homedir: homedir() };
  }
}

function includes({ ssh }: Config): string {
  const files = ssh.configFile ? [ssh.configFile] : [join(homedir(), '.ssh/config'), SYSTEM_CONFIG];
  return files.map((file) => `Include ${JSON.stringify(file)}\n`).join('');
}

/** `ssh` takes the home folder from the user database. Slipway, like a service's unit, goes by `$HOME`. */
function fileToRead(config: Config): string | undefined {
  if (config.ssh.configFile || localUser().homedir === homedir()) return config.ssh.configFile;
  return sshFile(config.stateDir, 'conf', includes(config));
}

function askSsh(
  file: string | undefined,
  host: string,
  { user, port, proxyJump }: LoginKeys,
): Answer | undefined {
  const flags = Object.entries({ '-F': file, '-l': user, '-p': port, '-J': proxyJump }).flatMap(
    ([flag, value]) => (value === undefined ? [] : [flag, String(value)]),
  );
  if (file) requireSize(file, MOST_BYTES.sshConfig);
  const { error, status, stdout, stderr } = spawnSync('ssh', ['-G', '-T', '-v', ...flags, '--', host], {
    encoding: 'utf8',
    timeout: 5 * SECOND,
  });
  if (codeOf(error) === 'ENOENT') return undefined;
  // Only `ssh` knows which files are included, and `-v` makes it name them.
  for (const [, included = ''] of stderr.matchAll(/^debug1: Reading configuration data (.*)/gm))
    requireSize(included, MOST_BYTES.sshConfig);
  if (status !== 0) {
    const complaints = stderr.split(/\r?\n/).filter((line) => !/^(debug\d: |OpenSSH_|$)/.test(line));
    const reason = error?.message ?? complaints.join('; ');
    throw new Failure(`ssh can't read its config for ${host}: ${reason}`);
  }
  const answer: Answer = {};
  for (const [, key = '', value = ''] of stdout.matchAll(/^(\w+) (.*)$/gm))
    answer[key] = [...(answer[key] ?? []), value];
  return answer;
}

/** `ssh -G` gives the local user's name both when the config says so, and when it says nothing. */
function namesUser(config: Config, host: string, keys: LoginKeys, answer: Answer): boolean {
  if (answer.user?.[0] !== localUser().username) return true;
  const probe = sshFile(config.stateDir, 'conf', `${includes(config)}Host *\n  User ${UNSET_USER}\n`);
  try {
    return askSsh(probe, host, keys)?.user?.[0] !== UNSET_USER;
  } catch {
    // `Include` is stricter about a file's permissions than `-F`.
    return false;
  }
}

function answerFor(config: Config, host: string, keys: LoginKeys, isMachine: boolean): Answer | undefined {
  if (config.ssh.configFile === 'none') return undefined;
  const file = fileToRead(config);
  const answer = askSsh(file, host, keys);
  if (!answer || !isMachine || keys.user || answer.user?.[0] === 'root') return answer;
  // A key in Slipway's own config is not a person's, so neither is the user that goes with it.
  const isPersonal = !keys.identityFile && namesUser(config, host, keys, answer);
  return isPersonal ? answer : askSsh(file, host, { ...keys, user: 'root' });
}

/** Fills in what `ssh -G` leaves as it was written. */
function expander(host: string, login: SshLogin, jump = ''): (text: string) => string {
  const { address, port, user, hostKeyAlias } = login;
  const tokens: Record<string, string> = {
    '%': '%',
    C: createHash('sha1').update(`${hostname()}${address}${port}${user}${jump}`).digest('hex'),
    d: homedir(),
    h: address,
    i: String(process.getuid?.()),
    j: jump,
    k: hostKeyAlias ?? host,
    L: hostname().replace(/\..*/, ''),
    l: hostname(),
    n: host,
    p: String(port),
    r: user,
    u: localUser().username,
  };
  return (text) => text.replace(/%(.)/g, (whole, token: string) => tokens[token] ?? whole);
}

function pathOf(written: string): string {
  const path = written.replace(/\$\{(\w+)\}/g, (whole, name: string) => process.env[name] ?? whole);
  const sshFolder = join(localUser().homedir, '.ssh/');
  if (path.startsWith(sshFolder)) return join(homedir(), '.ssh', path.slice(sshFolder.length));
  return path.startsWith('~/') ? join(homedir(), path.slice(1)) : resolve(path);
}

/** They come on one line with no quoting, so only a space before the start of a path parts two. */
function knownHostsIn(line = ''): string[] {
  return line
    .split(/ (?=[/~])/)
    .filter((file) => !['', 'none', '/dev/null'].includes(file))
    .map(pathOf);
}

function agentIn(value: string | undefined): string | undefined {
  if (value === undefined || value === 'SSH_AUTH_SOCK') return undefined;
  if (/^\$\w+$/.test(value)) return process.env[value.slice(1)] || 'none';
  return value === 'none' ? value : pathOf(value);
}

/** The last hop of `a,b` is the one next to the machine, and is itself reached through the others. */
function jumpLogin(config: Config, chain: string, depth: number): SshLogin {
  if (depth > MOST_JUMPS) throw new Failure(`ProxyJump goes round in a circle through ${chain}`);
  const hops = chain.split(',');
  const [, user, bracketed, plain, port] =
    /^(?:ssh:\/\/)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?$/.exec(hops.pop() ?? '') ??
    raise(new Failure(`Can't read ProxyJump ${chain}`));
  const host = bracketed ?? plain ?? '';
  const written: LoginKeys = {
    ...(user && { user }),
    ...(port && { port: Number(port) }),
    ...(hops.length > 0 && { proxyJump: hops.join(',') }),
  };
  if (machineNames(config).includes(host))
    return loginTo(config, host, { ...loginKeysOf(config, host), ...written }, true, depth);
  const login = loginTo(config, host, written, false, depth);
  const { identityFile, knownHosts } = config.ssh;
  return {
    ...login,
    ...(identityFile && { identityFiles: [identityFile, ...(login.identityFiles ?? [])] }),
    ...(knownHosts && { moreKnownHosts: [knownHosts, ...(login.moreKnownHosts ?? [])] }),
  };
}

function loginTo(config: Config, name: string, keys: LoginKeys, isMachine: boolean, depth: number): SshLogin {
  const host = keys.address ?? name;
  const answer = answerFor(config, host, keys, isMachine) ?? {};
  const value = (keyword: string): string | undefined => answer[keyword]?.[0];
  const unlessNone = (text: string | undefined): string | undefined => (text === 'none' ? undefined : text);
  const [knownHosts = join(homedir(), '.ssh/known_hosts'), ...others] = knownHostsIn(
    value('userknownhostsfile'),
  );
  const login: SshLogin = {
    name,
    address: value('hostname') ?? host,
    port: keys.port ?? Number(value('port') ?? 22),
    user: keys.user ?? value('user') ?? (isMachine ? 'root' : localUser().username),
    identityFile: keys.identityFile,
    identitiesOnly: value('identitiesonly') === 'yes',
    passphrase: config.ssh.passphrase,
    agent: agentIn(value('identityagent')),
    knownHosts: keys.knownHosts ?? knownHosts,
    moreKnownHosts: keys.knownHosts ? [] : [...others, ...knownHostsIn(value('globalknownhostsfile'))],
    hostKeyAlias: value('hostkeyalias'),
    stateDir: config.stateDir,
  };
  const chain = unlessNone(keys.proxyJump ?? value('proxyjump'));
  const expand = expander(host, login, chain);
  const command = keys.proxyJump ? undefined : unlessNone(value('proxycommand'));
  const revoked = unlessNone(value('revokedhostkeys'));
  return {
    ...login,
    identityFiles: answer.identityfile?.filter((file) => file !== 'none').map((file) => pathOf(expand(file))),
    revokedHostKeys: revoked && pathOf(expand(revoked)),
    proxyCommand: command && expand(command),
    jump: chain ? jumpLogin(config, expand(chain), depth + 1) : undefined,
  };
}

/** Slipway's own keys, and the SSH config for those that it leaves out. A fault there shows at the login. */
export function resolveMachine(config: Config, typed: string): MachineSettings {
  const settings = machineSettings(config, typed);
  const keys = loginKeysOf(config, typed);
  try {
    const login = loginTo(config, settings.name, keys, true, 0);
    const getsClosures = !allGuests(config).some(({ name }) => name === settings.name);
    const orRoot = login.user === settings.user ? undefined : { sudo: settings.sudo, getsClosures };
    return { ...settings, ...login, sudo: keys.sudo ?? defaultSudo(login.user), orRoot };
  } catch (error) {
    return { ...settings, problem: messageOf(error) };
  }
}
