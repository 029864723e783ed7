// Stands in for nixos-anywhere 1.13: its flags, its order of work and its ssh options, over real ssh and Nix.
// Where the real one goes to port 22 after kexec, this goes to the port that stands for it in the lab.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { sleep } from '../../src/common/time.ts';
import { sh } from '../../src/ssh/shell.ts';
import { NIX_SYSTEM } from '../flake-text.ts';
import { PORTS } from '../site.ts';

const PHASES = ['kexec', 'disko', 'install', 'reboot'];
const NIX = ['nix', '--extra-experimental-features', 'nix-command flakes'];
const VALUES_OF = new Map(
  Object.entries({
    '--flake': 1,
    '--store-paths': 2,
    '--build-on': 1,
    '--target-host': 1,
    '--ssh-port': 1,
    '--post-kexec-ssh-port': 1,
    '--ssh-option': 1,
    '--phases': 1,
    '--extra-files': 1,
    '--disk-encryption-keys': 2,
    '--copy-host-keys': 0,
    '--help': 0,
  }),
);

function abort(reason: string): never {
  console.error(`aborted: ${reason}`);
  process.exit(1);
}

const given: [string, ...string[]][] = [];
for (const rest = process.argv.slice(2); rest.length > 0; ) {
  const flag = rest.shift() ?? '';
  given.push([flag, ...rest.splice(0, VALUES_OF.get(flag) ?? abort(`the lab does not know ${flag}`))]);
}
const all = (flag: string): string[][] =>
  given.filter(([name]) => name === flag).map(([, ...values]) => values);
const one = (flag: string): string | undefined => all(flag).at(-1)?.[0];
if (all('--help').length > 0) process.exit(0);

const phases = one('--phases')?.split(',') ?? PHASES;
for (const phase of phases) if (!PHASES.includes(phase)) abort(`Unknown phase: ${phase}`);
let target = one('--target-host') ?? abort('ssh-host must be set');
const [user = '', host = ''] = target.split('@');
let port = one('--ssh-port') ?? abort('the lab has no port 22');
const sshArgs = (): string[] => [
  ...['-o', 'IdentitiesOnly=yes', '-o', 'UserKnownHostsFile=/dev/null', '-o', 'StrictHostKeyChecking=no'],
  ...['-p', port],
  ...all('--ssh-option').flatMap(([option = '']) => ['-o', option]),
];

function attempt([program = '', ...args]: string[], input: Buffer | string = ''): string | undefined {
  const env = { ...process.env, NIX_SSHOPTS: sshArgs().join(' ') };
  const { status, stdout } = spawnSync(program, args, {
    env,
    input,
    encoding: 'utf8',
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  return status === 0 ? stdout : undefined;
}

const run = (argv: string[], input?: Buffer): string => attempt(argv, input) ?? abort(`${argv[0]} failed`);
const ssh = (command: string): string[] => ['ssh', '-T', ...sshArgs(), target, command];
const step = (text: string): void => console.log(`### ${text} ###`);
const copy = (path: string): string => run([...NIX, 'copy', '--to', `ssh://${target}?compress=true`, path]);
const isInstaller = (): boolean => run(ssh('cat ../etc/os-release')).includes('VARIANT_ID=installer');

function installable(output: string): string {
  const [, flake, name] =
    /^(.*)#([^#"]+)$/.exec(one('--flake') ?? '') ?? abort('--flake or --store-paths must be set');
  return `${flake}#nixosConfigurations."${name}".config.system.build.${output}`;
}

const build = (output: string): string =>
  JSON.parse(run([...NIX, 'build', '--json', '--no-link', installable(output)]))[0].outputs.out;

/** It never gives up. */
async function untilReachable(): Promise<void> {
  while (attempt(ssh('exit 0')) === undefined) await sleep(300);
}

let [disko, system] = all('--store-paths').at(-1) ?? [];
if (disko && system) {
  if (!existsSync(disko) || !existsSync(system)) abort(`${disko} and ${system} must be existing store-paths`);
} else {
  // What it can't build here it builds when it is needed, which for the system is after the erase.
  const buildOn = one('--build-on') ?? 'auto';
  const isOwnPlatform = (): boolean =>
    run([...NIX, 'eval', '--raw', installable('toplevel.system')]) === NIX_SYSTEM;
  if (buildOn === 'local' || (buildOn === 'auto' && isOwnPlatform()))
    [disko, system] = [build('diskoScript'), build('toplevel')];
}
if (!phases.includes('kexec')) target = `root@${host}`;
step('Uploading install SSH keys');
await untilReachable();
step('Gathering machine facts');
if (phases.includes('kexec') && !isInstaller()) {
  step('Switching system into kexec');
  attempt(ssh(`lab-kexec ${user}`));
  port = one('--post-kexec-ssh-port') ?? String(PORTS.installerSsh);
  target = `root@${host}`;
  await untilReachable();
  if (!isInstaller()) abort('Failed to kexec into NixOS installer');
}
target = `root@${host}`;
if (phases.includes('disko')) {
  for (const [remote, local = ''] of all('--disk-encryption-keys')) {
    step(`Uploading ${local} to ${remote}`);
    run(ssh(`umask 077; mkdir -p "$(dirname ${remote})"; cat > ${remote}`), readFileSync(local));
  }
  disko ??= build('diskoScript');
  copy(disko);
  step('Formatting hard drive with disko');
  run(ssh(disko));
}
if (phases.includes('install')) {
  step('Uploading the system closure');
  system ??= build('toplevel');
  copy(system);
  const extraFiles = one('--extra-files');
  if (extraFiles) {
    step('Copying extra files');
    readdirSync(extraFiles);
  }
  step('Installing NixOS');
  run(
    ssh(
      sh`lab-nixos-install ${system} ${all('--copy-host-keys').length > 0 ? 'y' : 'n'} ${extraFiles ?? []}`
        .text,
    ),
  );
}
if (phases.includes('reboot')) {
  step('Rebooting');
  if (!run(ssh('zpool list')).includes('no pools available'))
    attempt(ssh('umount -Rv /mnt/; swapoff -a; zpool export -a'));
  attempt(ssh('systemctl reboot'));
}
step('Done!');
