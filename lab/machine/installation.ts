import { randomUUID } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { messageOf } from '../../src/common/errors.ts';
import { declaredInvocation, lastValueOf } from '../cluster/node-flags.ts';
import type { NodeService, ServiceSettings } from '../cluster/node-service.ts';
import type { Site } from '../site.ts';
import { CisPrerequisites } from './cis.ts';
import { DistroProgram } from './distro-program.ts';
import { invocationOf, textOf, unitFile, withDropIns, writeInstallerFiles } from './installer-files.ts';
import type { LabMachine } from './machine.ts';
import type { Reply } from './systemd.ts';

const PHYSICAL_LINKS = ['lo', 'eth0', 'mgmt-br'];
const CNI_LINKS = {
  k3s: ['cilium_net@cilium_host', 'cilium_host@cilium_net', 'cilium_vxlan', 'cni0'],
  rke2: ['flannel.1', 'cali05b22ce82b3@if2'],
};

const SHIM =
  'containerd-shim-runc-v2 -namespace k8s.io -id 5f0c -address /run/k3s/containerd/containerd.sock';

const UNITS = {
  k3s: { server: 'k3s', agent: 'k3s-agent' },
  rke2: { server: 'rke2-server', agent: 'rke2-agent' },
};

/** k3s or RKE2 as its installer or NixOS leaves it: units, scripts, processes and CNI interfaces. */
export class Installation {
  /** Lets a test make the uninstaller cut SSH, or stop before it has cleaned up. */
  uninstallFault?: 'cuts-ssh' | 'gives-up';
  /** Names the containers that run. They outlive the unit, and the next start takes them over. */
  containers?: string;
  /** What NixOS's module has systemd-tmpfiles link into the data folder, by path within it. */
  readonly declaredLinks = new Map<string, string>();
  /** What the API server's command line shows beside its usual arguments. */
  apiServerArguments: string[] = [];
  readonly cis: CisPrerequisites;
  readonly program: DistroProgram;
  readonly #enabled = new Set<string>();
  #links: string[] = [];
  /** What NixOS's configuration says. Absent under an installer. */
  #declared?: ServiceSettings;

  constructor(
    private readonly site: Site,
    private readonly machine: LabMachine,
    readonly service: NodeService,
  ) {
    const { isNixos, host, role } = service.spec;
    if (isNixos || host) this.#declared = { role, joins: true };
    this.#enabled.add(this.#unit);
    this.cis = new CisPrerequisites(machine);
    this.program = new DistroProgram(site, machine, service);
  }

  get unitName(): string {
    return `${this.#unit}.service`;
  }

  get isEnabled(): boolean {
    return this.#enabled.size > 0;
  }

  get uninstaller(): string {
    return this.machine.path(
      this.site.program === 'k3s'
        ? `usr/local/bin/${this.#unit}-uninstall.sh`
        : 'opt/rke2/bin/rke2-uninstall.sh',
    );
  }

  /** NixOS has it on the PATH. */
  get killall(): string {
    const folder = this.#declared ? this.machine.path('bin') : dirname(this.uninstaller);
    return join(folder, `${this.site.program}-killall.sh`);
  }

  /** On no PATH, so only the unit tells where it is. */
  get #binary(): string {
    const { program } = this.site;
    return join(this.#declared ? this.machine.path('opt/store/bin') : dirname(this.uninstaller), program);
  }

  /** NixOS has one k3s unit for both roles. */
  get #unit(): string {
    const { program } = this.site;
    const isServer = (this.#declared?.role ?? this.service.role) === 'server';
    return UNITS[program][isServer || (this.#declared && program === 'k3s') ? 'server' : 'agent'];
  }

  putOnMachine(): void {
    const { machine } = this;
    this.cis.putOnMachine();
    machine.simulate('systemd-tmpfiles', (args) => this.#tmpfiles(args));
    machine.simulate('pgrep', (args) => this.#pgrep(args));
    machine.simulate('ip', (args) => this.#ip(args));
    machine.systemd.onReload = () => this.#loadUnits();
    if (this.#declared) writeFileSync(machine.path('etc/NIXOS'), '');
    else this.#writeInstallerFiles();
    machine.simulate('killall', () => this.#killall(), this.killall);
    this.#loadUnits();
  }

  /** What running the installer again does: it writes its files, and enables and starts the service. */
  reinstall(): void {
    this.#writeInstallerFiles();
    this.machine.simulate('killall', () => this.#killall(), this.killall);
    this.#enabled.add(this.#unit);
    this.#loadUnits();
    this.#start(this.#unit);
  }

  /** At power-on. A node that was never uninstalled rejoins. */
  boot(declared = this.#declared): void {
    this.#links = [];
    this.containers = undefined;
    this.#declared = declared;
    this.#loadUnits();
    for (const unit of declared ? this.#present() : this.#enabled) this.#start(unit);
  }

  /** NixOS restarts the unit if it has changed, and starts it if it is not running. */
  async activate(declared: ServiceSettings): Promise<void> {
    const { role, joins, k3s } = this.#declared ?? {};
    if (role !== declared.role || joins !== declared.joins || k3s !== declared.k3s) await this.#stop();
    writeFileSync(this.machine.path('etc/NIXOS'), '');
    this.#declared = declared;
    this.#linkDeclaredFiles();
    this.#loadUnits();
    for (const unit of this.#present()) this.#start(unit);
  }

  /** Everything that an installer put there. */
  remove(): void {
    this.#enabled.clear();
    rmSync(this.uninstaller, { force: true });
    if (!this.#declared) rmSync(this.killall, { force: true });
    rmSync(unitFile(this.machine, this.#unit), { force: true });
    this.#loadUnits();
  }

  #writeInstallerFiles(): void {
    const { machine, site, service } = this;
    const { role, name } = service.spec;
    mkdirSync(dirname(this.uninstaller), { recursive: true });
    machine.simulate('uninstall', () => this.#uninstall(), this.uninstaller);
    writeInstallerFiles(machine, {
      program: site.program,
      unit: this.#unit,
      role,
      joins: name !== site.topology.nodes.find((node) => node.role === 'server')?.name,
      token: role === 'server' ? service.joinToken : 'agents-only',
    });
  }

  #present(): string[] {
    if (this.#declared) return this.#declared.role === 'none' ? [] : [this.#unit];
    return Object.values(UNITS[this.site.program]).filter((unit) =>
      existsSync(this.site.program === 'k3s' ? unitFile(this.machine, unit) : this.uninstaller),
    );
  }

  /** RKE2's units are the same everywhere, and NixOS's follow from its configuration, so neither has a file here. */
  #textOf(unit: string): string {
    const { machine, site, service } = this;
    const own = (): string => {
      if (!this.#declared && site.program === 'k3s') return textOf(unitFile(machine, unit));
      const { role = unit.replace('rke2-', ''), joins = true } = this.#declared ?? {};
      const { flags } = declaredInvocation(site.program, role, joins, service.tokenFile);
      const words = (this.#declared ? flags : []).map(([name, value]) => ` \\\n --${name}=${value}`);
      const variables = machine.path(this.#declared ? 'run/secrets/environment' : 'etc/default/%N');
      return `[Service]\nEnvironmentFile=-${variables}\nExecStart=${this.#binary} ${role}${words.join('')}\n`;
    };
    return withDropIns(machine, unit, own());
  }

  #putFilesOfUnits(): void {
    const { machine, site, service } = this;
    mkdirSync(dirname(this.#binary), { recursive: true });
    const variables = `^${site.program.toUpperCase()}_`;
    machine.simulate(site.program, (args, env) => this.program.run(args, env), this.#binary, variables);
    if (!this.#declared) return;
    mkdirSync(dirname(service.tokenFile), { recursive: true });
    writeFileSync(service.tokenFile, `${service.joinToken}\n`, { mode: 0o600 });
  }

  #loadUnits(): void {
    const { units } = this.machine.systemd;
    if (this.#present().length > 0) this.#putFilesOfUnits();
    const writable = (): Set<string> => {
      if (!this.#declared) return this.#enabled;
      throw new Error('File /etc/systemd/system/multi-user.target.wants: Read-only file system');
    };
    for (const unit of Object.values(UNITS[this.site.program])) units.delete(`${unit}.service`);
    for (const unit of this.#present()) {
      const isActive = (): boolean => this.service.isRunning && unit === this.#unit;
      units.set(`${unit}.service`, {
        text: this.#textOf(unit),
        properties: () => ({
          ActiveState: isActive() ? 'active' : 'inactive',
          UnitFileState: this.#declared || this.#enabled.has(unit) ? 'enabled' : 'disabled',
        }),
        verbs: {
          start: () => this.#start(unit),
          stop: () => (isActive() ? this.#stop() : undefined),
          enable: () => void writable().add(unit),
          disable: () => void writable().delete(unit),
        },
      });
    }
  }

  /** A failed condition is no error to systemctl. */
  #isHeld(unit: string): boolean {
    const folder = this.machine.path(`run/systemd/system/${unit}.service.d`);
    return (existsSync(folder) ? readdirSync(folder) : []).some((name) => {
      const forbidden = /^ConditionPathExists=!(.*)$/m.exec(readFileSync(join(folder, name), 'utf8'))?.[1];
      return forbidden !== undefined && existsSync(forbidden);
    });
  }

  #start(unit: string): void {
    const { machine, service, site } = this;
    if (this.#isHeld(unit)) return;
    try {
      service.start(this.#declared ? this.#withJoinUrl(this.#declared, unit) : this.#settingsFromFiles(unit));
      this.containers ??= randomUUID();
      this.#links = [...CNI_LINKS[site.program]];
    } catch (error) {
      machine.log(unit, `level=fatal msg="${messageOf(error)}"`);
    }
  }

  /** A drop-in may give a server of NixOS another one to join. */
  #withJoinUrl(declared: ServiceSettings, unit: string): ServiceSettings {
    const invocation = invocationOf(this.machine, this.site.program, unit, this.#textOf(unit));
    const url = lastValueOf(invocation, 'server');
    if (!url || url.startsWith('https://lab:')) return declared;
    this.service.requireAdmission(invocation);
    return { ...declared, joins: true, invocation };
  }

  /** Throws what the program would log and exit with. */
  #settingsFromFiles(unit: string): ServiceSettings {
    const { role, ...invocation } = invocationOf(this.machine, this.site.program, unit, this.#textOf(unit));
    const joins = Boolean(lastValueOf(invocation, 'server'));
    if (role === 'server') this.cis.require(lastValueOf(invocation, 'profile'));
    if (role === 'server' && joins) this.service.requireAdmission(invocation);
    return { role, joins, invocation };
  }

  #linkDeclaredFiles(): void {
    for (const [path, target] of this.declaredLinks) {
      const link = join(this.machine.paths.rancher, this.site.program, path);
      mkdirSync(dirname(link), { recursive: true });
      rmSync(link, { force: true });
      symlinkSync(target, link);
    }
  }

  #tmpfiles(args: string[]): Reply {
    if (args.join(' ') !== `--create --prefix=${join(this.machine.paths.rancher, this.site.program)}`)
      return { code: 1, stderr: `lab: systemd-tmpfiles does not know "${args.join(' ')}"\n` };
    this.#linkDeclaredFiles();
    return { code: 0 };
  }

  /** k3s's script leaves Cilium's interfaces, which then cut the machine off. */
  async #killall(): Promise<Reply> {
    await this.service.stop();
    this.containers = undefined;
    if (this.uninstallFault !== 'gives-up')
      this.#links = this.#links.filter((link) => link.startsWith('cilium'));
    if (this.#links.some((link) => link.startsWith('cilium'))) {
      this.machine.isUnreachable = true;
      this.machine.cutConnections();
    }
    return { code: 0 };
  }

  async #stop(): Promise<void> {
    if (this.site.program === 'k3s') await this.service.stop('SIGTERM');
    else this.service.stopKubelet();
  }

  #pgrep([flag, pattern = '', ...extra]: string[]): Reply {
    if ([flag, pattern, ...extra].join(' ') === '-a -x kube-apiserver') {
      const { isRunning, role, spec } = this.service;
      const line = ['1235 kube-apiserver --profiling=false', ...this.apiServerArguments].join(' ');
      return isRunning && role === 'server' && !spec.isWitness && this.site.program === 'rke2'
        ? { code: 0, stdout: `${line}\n` }
        : { code: 1 };
    }
    if (!['-x', '-f'].includes(flag ?? '') || extra.length > 0)
      return { code: 2, stderr: 'lab: pgrep knows only -x PATTERN and -f PATTERN\n' };
    const name = this.site.program === 'rke2' ? 'kubelet' : `k3s-${this.service.role}`;
    const isFound =
      flag === '-f'
        ? this.containers !== undefined && new RegExp(pattern).test(SHIM)
        : this.service.isRunning && new RegExp(`^(${pattern})$`).test(name);
    return isFound ? { code: 0, stdout: '1234\n' } : { code: 1 };
  }

  #ip(args: string[]): Reply {
    if (args.join(' ') === '-o link show') {
      return {
        code: 0,
        stdout: [...PHYSICAL_LINKS, ...this.#links]
          .map((link, index) => `${index + 1}: ${link}: <BROADCAST,UP> mtu 1500\n`)
          .join(''),
      };
    }
    if (args.length !== 3 || args.slice(0, 2).join(' ') !== 'link delete')
      return { code: 255, stderr: `lab: ip does not know "${args.join(' ')}"\n` };
    const before = this.#links.length;
    // Deleting one end of a veth pair takes the other with it.
    this.#links = this.#links.filter((link) => !link.split('@').includes(args[2] ?? ''));
    return this.#links.length < before
      ? { code: 0 }
      : { code: 1, stderr: `Cannot find device "${args[2]}"\n` };
  }

  /** RKE2's exits non-zero on a normal Harvester removal, and deletes itself either way. */
  async #uninstall(): Promise<Reply> {
    if (this.uninstallFault === 'cuts-ssh') this.machine.cutConnections();
    await this.#killall();
    this.remove();
    if (this.#present().length > 0)
      return { code: 0, stdout: 'Additional k3s services installed, skipping uninstall of k3s\n' };
    if (this.uninstallFault !== 'gives-up') {
      rmSync(this.machine.path('etc/rancher', this.site.program), { recursive: true, force: true });
      this.machine.wipeState();
    }
    if (this.site.topology.distribution !== 'harvester')
      return { code: 0, stdout: '+ rm -rf /var/lib/rancher\n' };
    return {
      code: 1,
      stdout: "\u001b[31mCleanup didn't complete successfully\u001b[0m\nRemoving uninstall script\n",
    };
  }
}
