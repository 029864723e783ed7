import { explain, Unreachable } from '../../common/errors.ts';
import { lastLines } from '../../common/format.ts';
import { allGuests, type SshLogin } from '../../config/inventory.ts';
import { installOf } from '../../config/lifecycle.ts';
import type { Config } from '../../config/schema.ts';
import { isTrustedByNix } from '../../nix/nix.ts';
import { checkInstallFiles, checkInstallPrograms } from '../../nix/nixos-anywhere.ts';
import type { SshClient } from '../../ssh/client.ts';
import { LoginRefused } from '../../ssh/connection.ts';
import { HostKeyRefusal, knownHostsName, type Trust } from '../../ssh/host-keys.ts';
import { loginProblems } from '../../ssh/identities.ts';
import { sh } from '../../ssh/shell.ts';
import { examine, type Finding, failed, ok, skipAll, type Verdict, warning } from './finding.ts';

/** The `ssh` command that files a key where Slipway looks for it. */
function sshCommand(login: SshLogin): string {
  const { address, port, user, jump, proxyCommand, hostKeyAlias, knownHosts } = login;
  const options = [
    ...(port === 22 ? [] : ['-p', String(port)]),
    ...(jump ? ['-J', `${jump.user}@${jump.address}:${jump.port}`] : []),
    ...(proxyCommand ? ['-o', `ProxyCommand=${proxyCommand}`] : []),
    ...(hostKeyAlias ? ['-o', `HostKeyAlias=${hostKeyAlias}`] : []),
  ];
  return sh`ssh ${[...options, '-o', `UserKnownHostsFile=${knownHosts}`, `${user}@${address}`, 'true']}`.text;
}

function hostKeyFix(login: SshLogin, trust: Trust): string {
  const record = sshCommand(login);
  if (trust === 'revoked') return `Give ${login.name} a new host key, and record it: ${record}`;
  const compare = `On ${login.name}'s console, compare with ssh-keygen -lf /etc/ssh/ssh_host_*_key.pub, file by file.`;
  if (trust === 'unknown') return `${compare} If it matches, run: ${record}`;
  const forget = sh`ssh-keygen -R ${knownHostsName(login)} -f ${login.knownHosts}`.text;
  return `${compare} If it differs, someone may be in between. If it matches, run: ${forget} && ${record}`;
}

/** The fault may be a jump host's, so it is the error that says whose. */
function fixFor(error: unknown, { name, address, port, problem }: SshLogin): string {
  if (problem) return 'Correct the SSH config, or set ssh.configFile to none.';
  if (error instanceof HostKeyRefusal) return hostKeyFix(error.login, error.trust);
  if (!(error instanceof LoginRefused))
    return `Check that ${name} is on and that sshd answers at ${address}, port ${port}. Or correct its address, port or proxyJump.`;
  const { login } = error;
  const key = login.identityFile ? `the public half of ${login.identityFile}` : 'your public key';
  return `Add ${key} to the authorized keys of ${login.user} on ${login.name}, or set its user or identityFile.`;
}

async function hostKey(machine: SshClient): Promise<Verdict> {
  const { type, fingerprint, trust } = await machine.presentedKey();
  if (trust === 'trusted') return ok(`${type} ${fingerprint}`);
  const fault = { unknown: 'is not on record', changed: 'is not the one on record', revoked: 'is revoked' }[
    trust
  ];
  return failed(`Its key (${type} ${fingerprint}) ${fault}`, hostKeyFix(machine.settings, trust));
}

async function login(machine: SshClient): Promise<Verdict> {
  await machine.output('Running a shell', sh`true`, { asLoginUser: true });
  const { user, address, jump } = machine.settings;
  const problems = await loginProblems([machine.settings]);
  return problems.length > 0
    ? warning(problems.join('. '), 'Another key works. Name it in identityFile to leave the rest alone.')
    : ok(`${user}@${address}${jump ? ` through ${jump.name}` : ''}`);
}

async function sudo(machine: SshClient): Promise<Verdict> {
  const { user, sudo: words } = machine.settings;
  const { code, stdout, stderr } = await machine.run(sh`id -u`);
  if (code !== 0)
    return failed(
      `${words.join(' ')} fails for ${user}: ${lastLines(stderr, 2) || `exit ${code}`}`,
      `Let ${user} use sudo with no password. On NixOS: security.sudo.extraRules = [{ users = [ "${user}" ]; commands = [{ command = "ALL"; options = [ "NOPASSWD" ]; }]; }];`,
    );
  if (words.length > 0) return ok(words.join(' '));
  return stdout.trim() === '0'
    ? ok('not needed for root')
    : warning(`${user} is not root, and sudo is turned off`, 'Remove the key sudo, or log in as root.');
}

async function nixTrust(machine: SshClient): Promise<Verdict> {
  const { user } = machine.settings;
  return (await isTrustedByNix(machine))
    ? ok(`${user} may add unsigned paths`)
    : failed(
        `Nix does not trust ${user}, so it refuses what Slipway builds`,
        `On ${machine.name}, set nix.settings.trusted-users = [ "${user}" ]; or add ${user} to trusted-users in nix.conf and restart nix-daemon.`,
      );
}

/** Hosts and builders always get closures. A Node on bare metal does only if it runs NixOS. */
async function getsClosures(config: Config, machine: SshClient): Promise<boolean> {
  const withFlakes = Object.values(config.clusters).filter(({ flake }) => flake);
  if (machine.name in config.hosts) return withFlakes.length > 0;
  if (!withFlakes.some(({ nodes }) => machine.name in nodes)) return false;
  const probe = machine.run(sh`test -e ${machine.paths.etc}/NIXOS`, { asLoginUser: true });
  return (await probe.catch(() => undefined))?.code === 0;
}

export async function checkMachine(config: Config, machine: SshClient): Promise<Finding[]> {
  const { name, settings } = machine;
  const fix = (error: unknown): string => fixFor(error, settings);
  const guest = allGuests(config).find((candidate) => candidate.name === name);
  const key = await examine(name, 'host key', fix, () =>
    hostKey(machine).catch((error) => {
      // It may not be deployed yet, and it is deployed through its host.
      if (guest && guest.role !== 'server' && error instanceof Unreachable)
        return warning(explain(error), fix(error));
      throw error;
    }),
  );
  if (key.state !== 'ok') return [key, ...skipAll(name, ['login', 'sudo'], 'no host key')];
  const entry = await examine(name, 'login', fix, () => login(machine));
  if (entry.state === 'failed') return [key, entry, ...skipAll(name, ['sudo'], 'no login')];
  const noNix = `Install Nix on ${name}, where a shell without a terminal finds it.`;
  const rest = [
    examine(name, 'sudo', fix, () => sudo(machine)),
    ...((await getsClosures(config, machine))
      ? [examine(name, 'Nix trust', noNix, () => nixTrust(machine))]
      : []),
  ];
  return [key, entry, ...(await Promise.all(rest))];
}

export async function checkInstall(config: Config, name: string, signal: AbortSignal): Promise<Finding[]> {
  const install = installOf(config, name);
  if (!install) return [];
  const fix = `Correct the keys under ${name}'s install, or install ${install.program[0]} on this machine.`;
  const finding = await examine(name, 'install', fix, async () => {
    await Promise.all([checkInstallFiles(install), checkInstallPrograms(install, signal)]);
    return ok(`${install.program.join(' ')} runs, and its files can be read`);
  });
  return [finding];
}
