import { cp } from 'node:fs/promises';
import { packageFile } from '../../src/common/package-file.ts';
import { sh } from '../../src/ssh/shell.ts';
import type { Site } from '../site.ts';
import type { Container } from './container.ts';
import type { GuestName } from './network.ts';
import type { SshKeys } from './ssh-keys.ts';
import { rigFile } from './tree.ts';

// What an administrator does to each machine before Slipway is started.

export const GREETING = 'Welcome to fish, the friendly interactive shell';

const PACKAGE = ['package.json', 'slipway.schema.json', 'deploy', 'dist', 'node_modules'];

/** The flake has no nixpkgs, so its builds need the machine's own programs. */
const nixConf = (trusted: string): string => `sandbox = false\nsubstituters =\ntrusted-users = ${trusted}\n`;

export async function enableSsh(machine: Container, keys: SshKeys): Promise<void> {
  for (const [path, text] of Object.entries(keys.server(machine.name))) await machine.write(path, text);
  await machine.run(sh`chmod 600 /etc/ssh/ssh_host_ed25519_key; systemctl enable --now ssh`);
}

/** microvm.nix's host module, with one guest that starts at boot. */
export async function setUpHost(host: Container, guest: GuestName): Promise<void> {
  await cp(rigFile('host'), host.path(), { recursive: true });
  await host.write('/etc/nix/nix.conf', nixConf('root @sudo'));
  await host.run(sh`
    groupadd --force --system kvm
    useradd --system --gid kvm microvm
    install -d -o microvm -g kvm -m 775 /var/lib/microvms
    systemctl enable microvms.target
    systemctl add-wants microvms.target ${`microvm@${guest}.service`}`);
}

/** As `microvm -c` leaves it. */
export async function installGuest(host: Container, guest: GuestName, runner: string): Promise<void> {
  await host.run(sh`
    install -d -o microvm -g kvm /var/lib/microvms/${guest}
    ln -s ${runner} /var/lib/microvms/${guest}/current
    systemctl start ${`microvm@${guest}.service`}`);
}

/** Its greeting comes with every command, on both streams, and doesn't end its last line. Root can't log in. */
export async function addFishUser(host: Container, user: string): Promise<void> {
  await host.run(sh`useradd --create-home --shell /usr/bin/fish --groups sudo,nix-users ${user}`);
  await host.write(`/etc/sudoers.d/${user}`, `${user} ALL=(ALL) NOPASSWD: ALL\n`, 0o440);
  await host.write('/etc/ssh/sshd_config.d/no-root.conf', 'PermitRootLogin no\n');
  await host.write(
    `/home/${user}/.config/fish/config.fish`,
    `echo ${GREETING}\necho You have mail >&2\nprintf '\\e[32mType help for instructions\\e[0m'\n`,
  );
  await host.run(sh`chown -R ${user}: /home/${user}`);
}

/** The program and its user, as in "systemd" in docs/running.md. `home` holds files for that user's home. */
export async function installSlipway(
  site: Site,
  bot: Container,
  home: Record<string, string>,
): Promise<void> {
  await bot.run(sh`mkdir /opt/slipway`);
  // A copy, since the checkout may be readable by its owner alone.
  await site.run(['cp', '-RH', '--no-preserve=mode', ...PACKAGE.map(packageFile), bot.path('/opt/slipway')]);
  await bot.write('/etc/nix/nix.conf', nixConf('root'));
  for (const [path, text] of Object.entries(home)) await bot.write(`/var/lib/slipway/${path}`, text, 0o600);
  await bot.run(sh`
    chmod +x /opt/slipway/dist/src/cli/slipway.js
    ln -s /opt/slipway/dist/src/cli/slipway.js /usr/local/bin/slipway
    useradd --system --user-group --home-dir /var/lib/slipway slipway
    usermod --append --groups nix-users slipway
    chown -R slipway: /var/lib/slipway
    cp /opt/slipway/deploy/slipway.service /etc/systemd/system/`);
}
