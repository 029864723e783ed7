import { cpSync, existsSync, mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { pause } from '../../src/common/time.ts';
import type { LabFlake } from '../flake.ts';
import type { Site } from '../site.ts';
import { Disks } from './disks.ts';
import type { Installation } from './installation.ts';
import { InstallerAccess } from './installer.ts';
import type { LabMachine } from './machine.ts';
import { generateKey } from './ssh-access.ts';
import type { Reply } from './systemd.ts';

interface Power {
  on(): Promise<void>;
  off(): Promise<void>;
  rebootMs(): number;
}

const SYSTEM_KEY = 'etc/ssh/ssh_host_ed25519_key';
const OK = { code: 0 };

/** A physical machine's power, its disks, and NixOS's installer, which it boots from a stick or by kexec. */
export class Hardware {
  /** What a BMC would offer. It does nothing to a machine that is on. */
  readonly powerOnCommand: string;
  /** While the stick is in, every boot is the installer's, with a new host key. */
  hasStickIn = false;
  /** As `uname -m` prints it. */
  architecture = process.arch === 'arm64' ? 'aarch64' : 'x86_64';
  readonly disks: Disks;
  readonly installer: InstallerAccess;
  #isInstaller = false;
  #isKexec = false;

  constructor(
    private readonly site: Site,
    private readonly flake: LabFlake,
    private readonly machine: LabMachine,
    private readonly power: Power,
    private readonly installation: Installation | undefined,
  ) {
    this.powerOnCommand = machine.path('bmc-power-on');
    this.disks = new Disks(machine, () => this.#isInstaller);
    this.installer = new InstallerAccess(machine, machine.ssh);
  }

  get erasures(): number {
    return this.disks.erased.length;
  }

  putOnMachine(): void {
    const { machine, power } = this;
    machine.systemd.onReboot = () => void this.reboot();
    machine.systemd.onPowerOff = () => void power.off();
    machine.simulate('power-on', () => (machine.isOn ? OK : power.on().then(() => OK)), this.powerOnCommand);
    machine.simulate('uname', (args) => {
      const answer = { '-n': this.#isInstaller ? 'nixos' : machine.name, '-m': this.architecture }[
        args.join()
      ];
      return answer ? { code: 0, stdout: `${answer}\n` } : { code: 64 };
    });
    symlinkSync(this.site.tool('ssh-keygen'), machine.path('bin/ssh-keygen'));
    cpSync(machine.path('etc/host_key'), machine.path(SYSTEM_KEY));
    cpSync(`${machine.ssh.identityFile}.pub`, machine.path('home/.ssh/authorized_keys'));
    this.disks.putOnMachine();
    machine.simulate('lab-kexec', ([user = '']) => {
      this.installer.packKeysOf(user);
      this.#isKexec = true;
      void this.reboot();
      return OK;
    });
    machine.simulate('lab-disko', ([device = '']) => this.#erase(device));
    machine.simulate('lab-nixos-install', (args) => this.#install(args));
  }

  async reboot(): Promise<void> {
    const { signal } = this.site.stopping;
    await this.power.off();
    await pause(this.power.rebootMs(), signal);
    if (!signal.aborted) await this.power.on();
  }

  /**
   * Says what it booted. An installer mounts no disk. kexec keeps the host key if that is a file
   * in /etc/ssh, and a stick makes a new one.
   */
  async boot(): Promise<'installer' | 'disk'> {
    const { machine } = this;
    const [hostKey, diskKey, unmounted] = [
      machine.path('etc/host_key'),
      machine.path(SYSTEM_KEY),
      machine.path('unmounted'),
    ];
    const wasInstaller = this.#isInstaller;
    this.#isInstaller = this.#isKexec || this.hasStickIn;
    if (this.#isInstaller && !wasInstaller) {
      if (existsSync(machine.paths.microvms)) renameSync(machine.paths.microvms, unmounted);
      rmSync(machine.paths.currentSystem, { force: true });
    }
    if (wasInstaller && !this.#isInstaller && existsSync(unmounted))
      renameSync(unmounted, machine.paths.microvms);
    if (wasInstaller && !this.#isInstaller && existsSync(diskKey)) cpSync(diskKey, hostKey);
    else if (this.#isKexec ? !this.installer.isPacked(diskKey) : wasInstaller || this.#isInstaller) {
      rmSync(hostKey);
      await generateKey(this.site, hostKey);
    }
    if (this.#isInstaller) await this.installer.open(this.#isKexec ? 'kexec' : 'stick');
    else await machine.useSshd();
    // It waits in its initrd.
    if (wasInstaller) machine.isUnreachable = !this.#isInstaller && !this.disks.canBoot;
    this.#isKexec = false;
    writeFileSync(
      machine.path('etc/os-release'),
      this.#isInstaller ? 'ID=nixos\nVARIANT_ID=installer\n' : 'ID=linux\n',
    );
    machine.powerOn();
    return this.#isInstaller ? 'installer' : 'disk';
  }

  async makeBootable(system: string): Promise<void> {
    const { machine, site } = this;
    mkdirSync(dirname(machine.paths.systemProfile), { recursive: true });
    await site.run([site.tool('nix-env'), '--profile', machine.paths.systemProfile, '--set', system], {
      env: { ...this.flake.environment(machine.dir), HOME: machine.dir },
    });
  }

  #erase(device: string): Reply {
    if (!this.#isInstaller)
      return {
        code: 1,
        stderr: `wipefs: error: ${device}: probing initialization failed: Device or resource busy\n`,
      };
    const formatted = this.disks.format(device);
    if (formatted.code !== 0) return formatted;
    const { machine } = this;
    const { rancher, slipway, systemProfile } = machine.paths;
    for (const path of [machine.path('unmounted'), machine.path(SYSTEM_KEY), rancher, slipway, systemProfile])
      rmSync(path, { recursive: true, force: true });
    this.installation?.remove();
    return OK;
  }

  /** A key among the extra files wins over a copied one. With neither, the first boot makes its own. Modes are kept. */
  async #install([system = '', copiesHostKeys, extraFiles]: string[]): Promise<Reply> {
    const { machine } = this;
    if (copiesHostKeys === 'y') cpSync(machine.path('etc/host_key'), machine.path(SYSTEM_KEY));
    if (extraFiles) cpSync(extraFiles, machine.dir, { recursive: true });
    await this.makeBootable(system);
    return { code: 0, stdout: 'installation finished!\n' };
  }
}
