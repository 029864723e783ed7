// Stands in for nixos-anywhere 1.13: its flags, its order of work and its ssh options, over real ssh and Nix.
// It keeps the given user throughout, where the real one changes to root, since the lab's sshd knows one user only.
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { sleep } from '../../src/common/time.ts';
import { sh } from '../../src/ssh/shell.ts';

const PHASES = ['kexec', 'disko', 'install', 'reboot'];
const NIX = ['nix', '--extra-experimental-features', 'nix-command flakes'];
const VALUES_OF = new Map([
  ...['--flake', '--target-host', '--ssh-port', '--ssh-option', '--phases', '--extra-files'].map(
    (flag) => [flag, 1] as const,
  ),
  ['--disk-encryption-keys', 2],
  ['--copy-host-keys', 0],
  ['--help', 0],
]);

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
const target = one('--target-host') ?? abort('ssh-host must be set');
const [, flake, name] =
  /^(.*)#([^#"]+)$/.exec(one('--flake') ?? '') ?? abort('Please specify the name of the NixOS configuration');
const sshArgs = [
  ...['-o', 'IdentitiesOnly=yes', '-o', 'UserKnownHostsFile=/dev/null', '-o', 'StrictHostKeyChecking=no'],
  ...all('--ssh-port').flatMap(([port = '']) => ['-p', port]),
  ...all('--ssh-option').flatMap(([option = '']) => ['-o', option]),
];

function attempt([program = '', ...args]: string[], input: Buffer | string = ''): string | undefined {
  const env = { ...process.env, NIX_SSHOPTS: sshArgs.join(' ') };
  const { status, stdout } = spawnSync(program, args, {
    env,
    input,
    encoding: 'utf8',
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  return status === 0 ? stdout : undefined;
}

const run = (argv: string[], input?: Buffer): string => attempt(argv, input) ?? abort(`${argv[0]} failed`);
const ssh = (command: string): string[] => ['ssh', '-T', ...sshArgs, target, command];
const step = (text: string): void => console.log(`### ${text} ###`);
const copy = (path: string): string => run([...NIX, 'copy', '--to', `ssh://${target}`, path]);

function build(output: string): string {
  const installable = `${flake}#nixosConfigurations."${name}".config.system.build.${output}`;
  return JSON.parse(run([...NIX, 'build', '--json', '--no-link', installable]))[0].outputs.out;
}

async function untilReachable(): Promise<void> {
  while (attempt(ssh('exit 0')) === undefined) await sleep(100);
}

const [disko, system] = [build('diskoScript'), build('toplevel')];
step('Gathering machine facts');
const isInstaller = run(ssh('cat ../etc/os-release')).includes('VARIANT_ID=installer');
if (phases.includes('kexec') && !isInstaller) {
  step('Switching system into kexec');
  attempt(ssh('lab-kexec'));
  await untilReachable();
}
if (phases.includes('disko')) {
  for (const [remote, local = ''] of all('--disk-encryption-keys')) {
    step(`Uploading ${local} to ${remote}`);
    run(ssh(`umask 077; mkdir -p "$(dirname ${remote})"; cat > ${remote}`), readFileSync(local));
  }
  copy(disko);
  step('Formatting hard drive with disko');
  run(ssh(disko));
}
if (phases.includes('install')) {
  step('Uploading the system closure');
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
  attempt(ssh('systemctl reboot'));
}
step('Done!');
