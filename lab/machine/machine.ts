import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { appendFile, mkdir, symlink, writeFile } from 'node:fs/promises';
import { createServer, type Server, type Socket } from 'node:net';
import { join } from 'node:path';
import { raise } from '../../src/common/errors.ts';
import { packageFile } from '../../src/common/package-file.ts';
import { sh } from '../../src/ssh/shell.ts';
import { PORTS, type Site } from '../site.ts';
import { findOnPath } from '../tools/find.ts';
import { KERNEL } from './journal.ts';
import { generateKey, type SshAccess } from './ssh-access.ts';
import { type Reply, Systemd, unknownCall } from './systemd.ts';

export type Program = (args: string[], environment?: string) => Reply | Promise<Reply>;

/** After it comes the text of `env`, for a program that reads its variables. */
const ENVIRONMENT = '--lab-environment';

/** The sshd of an installer, which root can log in to whoever runs the lab. */
export interface InstallerSshd {
  port: number;
  /** Each as `Key=value`. They win over `etc/sshd_config`. */
  options: string[];
}

/** The only real programs on a machine's PATH. None of them can stop a service or a machine. */
const HARMLESS_TOOLS =
  'sh base64 basename cat chmod chown cp date dirname du echo env false find flock grep head id ln ls mkdir mv printf readlink rm sed setsid sha256sum sleep sync tail test timeout touch tr true wc xargs';

const DISK_KIB = 100 * 2 ** 20;

function df(args: string[], percent: number): Reply {
  if (args.length !== 2 || args[0] !== '-Pk') return unknownCall('df', args);
  const used = Math.floor((DISK_KIB * percent) / 100);
  const header = 'Filesystem     1024-blocks     Used Available Capacity Mounted on';
  return {
    code: 0,
    stdout: `${header}\n/dev/vda1        ${DISK_KIB} ${used}  ${DISK_KIB - used}      ${percent}% /\n`,
  };
}

/** A machine with a real OpenSSH server, a folder for its disk, and simulated system programs. */
export class LabMachine {
  readonly address: string;
  readonly dir: string;
  readonly paths: Record<
    | 'microvms'
    | 'gcRoots'
    | 'nix'
    | 'slipway'
    | 'rancher'
    | 'etc'
    | 'run'
    | 'sys'
    | 'oem'
    | 'bootId'
    | 'currentSystem'
    | 'systemProfile',
    string
  > & {
    scripts: string[];
  };
  readonly machineId = randomUUID().replaceAll('-', '');
  readonly systemd = new Systemd();
  /** Every simulated program that was run, as typed. */
  readonly history: string[] = [];
  /** Tells of each simulated program as it is run, and of the power going on or off. */
  readonly events = new EventEmitter<{ ran: [line: string]; power: [] }>();
  bootId = '';
  isOn = false;
  /** It runs, but no SSH connection gets through. */
  isUnreachable = false;
  /** The same, for a cause outside the machine, which no boot or activation clears. */
  isSshCut = false;
  /** How full `df` says its disk is. */
  diskPercent = 40;
  #installerSshd?: InstallerSshd;
  readonly #programs = new Map<string, Program>();
  readonly #connections = new Set<Socket>();
  readonly #listener: Server = createServer({ noDelay: true }, (socket) => this.#serve(socket));

  constructor(
    private readonly site: Site,
    readonly ssh: SshAccess,
    private readonly labUrl: string,
    readonly name: string,
  ) {
    this.address = site.addressOf(name);
    this.dir = site.path('machines', name);
    this.paths = {
      microvms: this.path('var/lib/microvms'),
      gcRoots: this.path('nix/var/nix/gcroots'),
      nix: this.path('nix/var/nix/profiles/default/bin'),
      slipway: this.path('var/lib/slipway-changes'),
      rancher: this.path('var/lib/rancher'),
      etc: this.path('etc'),
      run: this.path('run'),
      sys: this.path('sys'),
      oem: this.path('oem'),
      scripts: [this.path('usr/local/bin'), this.path('opt/rke2/bin')],
      bootId: this.path('boot_id'),
      currentSystem: this.path('run/current-system'),
      systemProfile: this.path('nix/var/nix/profiles/system'),
    };
  }

  path(...parts: string[]): string {
    return join(this.dir, ...parts);
  }

  async assemble(env: Record<string, string> = {}): Promise<void> {
    for (const folder of ['bin', 'home', 'etc']) await mkdir(this.path(folder), { recursive: true });
    await writeFile(this.path('etc/machine-id'), `${this.machineId}\n`);
    for (const tool of HARMLESS_TOOLS.split(' ')) await this.addTool(tool, findOnPath(tool));
    await writeFile(
      this.path('bin/sudo'),
      // As Debian's secure_path does, it replaces the caller's PATH.
      `#!/bin/sh\n[ "$1" = -n ] || { echo "sudo: a terminal is required" >&2; exit 1; }\nshift\necho "$*" >> "$HOME/sudo.log"\nPATH=${this.path('bin')}\nexec "$@"\n`,
      { mode: 0o755 },
    );
    this.simulate('systemctl', (args) => this.systemd.systemctl(args));
    this.simulate('journalctl', (args) => this.systemd.journalctl(args));
    this.simulate('df', (args) => df(args, this.diskPercent));

    const variables = Object.entries({ ...env, PATH: this.path('bin'), HOME: this.path('home') }).map(
      (pair) => pair.join('='),
    );
    const login = sh`cd ${this.path('home')}; exec ${this.path('bin/env')} -i ${variables} sh -c "$SSH_ORIGINAL_COMMAND"`;
    await writeFile(this.path('etc/login'), `#!/bin/sh\n${login.text}\n`, { mode: 0o755 });
    const publicKey = await generateKey(this.site, this.path('etc/host_key'));
    await appendFile(this.ssh.knownHosts, `[${this.address}]:${PORTS.ssh} ${publicKey}\n`);
    // Harvester rewrites sshd's config at every boot. Its shell is Bash.
    const isHarvester = this.site.topology.distribution === 'harvester';
    if (isHarvester) await this.addTool('bash', findOnPath('bash'));
    const settings = [
      ...(isHarvester ? ['AllowTcpForwarding no', 'MaxAuthTries 3'] : []),
      `HostKey ${this.path('etc/host_key')}`,
      `AuthorizedKeysFile ${this.ssh.identityFile}.pub`,
      `ForceCommand ${this.path('etc/login')}`,
      `SetEnv HOME=${this.path('home')}`,
      `PermitOpen ${this.site.topology.nodes.flatMap(({ name }) => [PORTS.etcd, PORTS.api].map((port) => `${this.site.addressOf(name)}:${port}`)).join(' ')}`,
      'PasswordAuthentication no',
      'KbdInteractiveAuthentication no',
      'PermitUserRC no',
      'StrictModes no',
    ];
    await writeFile(this.path('etc/sshd_config'), `${settings.join('\n')}\n`);
    await once(this.#listener.listen(PORTS.ssh, this.address), 'listening');
  }

  /** With nothing, it goes back to its own sshd. */
  async useSshd(installer?: InstallerSshd): Promise<void> {
    const [from, to] = [this.#installerSshd, installer].map((sshd) => sshd?.port ?? PORTS.ssh);
    this.#installerSshd = installer;
    if (from !== to && this.#listener.listening)
      await once(this.#listener.close().listen(to, this.address), 'listening');
  }

  async addTool(name: string, target: string | undefined): Promise<void> {
    if (!target) throw new Error(`The lab needs ${name} on the PATH`);
    await symlink(target, this.path('bin', name));
  }

  /** Puts a program on the machine, on its PATH unless `file` says where. It gets the `variables` that match. */
  simulate(name: string, program: Program, file = this.path('bin', name), variables?: string): void {
    this.#programs.set(name, program);
    const client = [
      findOnPath('bash') ?? raise(new Error('The lab needs bash on the PATH')),
      packageFile('lab/machine/bin/simulated.bash'),
      new URL(this.labUrl).port,
      this.name,
      name,
    ];
    const environment = variables
      ? sh` ${ENVIRONMENT} "$(${this.path('bin/env')} | ${this.path('bin/grep')} ${variables})"`
      : sh``;
    writeFileSync(file, `#!/bin/sh\n${sh`exec ${client} "$@"${environment}`.text}\n`, { mode: 0o755 });
  }

  async execute([name = '', ...words]: string[]): Promise<Reply> {
    const [args, environment] = words.at(-2) === ENVIRONMENT ? [words.slice(0, -2), words.at(-1)] : [words];
    const line = [name, ...args].join(' ');
    this.history.push(line);
    this.events.emit('ran', line);
    return (
      (await this.#programs.get(name)?.(args, environment)) ?? { code: 127, stderr: `${name}: not found\n` }
    );
  }

  log(unit: string, line: string): void {
    this.systemd.log(`${unit}.service`, line);
  }

  powerOn(): void {
    this.bootId = randomUUID();
    writeFileSync(this.paths.bootId, `${this.bootId}\n`);
    rmSync(this.path('run/systemd'), { recursive: true, force: true });
    this.isOn = true;
    this.systemd.log(KERNEL, `Linux version 6.12.57 (nixbld@localhost) #1-NixOS SMP`);
    this.events.emit('power');
  }

  powerOff(): void {
    this.isOn = false;
    this.events.emit('power');
    this.cutConnections();
  }

  wipeState(): void {
    if (existsSync(this.paths.rancher)) rmSync(this.paths.rancher, { recursive: true });
  }

  cutConnections(): void {
    for (const socket of this.#connections) socket.destroy();
  }

  dismantle(): void {
    this.powerOff();
    this.#listener.close();
  }

  /** One sshd for each connection, as inetd would do it, so the lab can cut any of them. */
  #serve(socket: Socket): void {
    socket.on('error', () => socket.destroy());
    if (!this.isOn || this.isUnreachable || this.isSshCut || this.site.stopping.signal.aborted) {
      socket.resetAndDestroy();
      return;
    }
    const argv = [
      ...(this.#installerSshd ? this.ssh.launcherWithRoot : this.ssh.launcher),
      this.site.tool('sshd'),
      '-i',
      '-e',
      '-f',
      this.path('etc/sshd_config'),
      ...(this.#installerSshd?.options.flatMap((option) => ['-o', option]) ?? []),
    ];
    const { child } = this.site.processes.start(`${this.name}-sshd`, argv, { piped: true });
    const { stdin, stdout } = child;
    if (!stdin || !stdout) throw new Error('sshd has no pipes');
    this.#connections.add(socket);
    socket.pipe(stdin.on('error', () => socket.destroy()));
    stdout.pipe(socket);
    socket.on('close', () => {
      this.#connections.delete(socket);
      stdin.destroy();
      stdout.destroy();
    });
  }
}
