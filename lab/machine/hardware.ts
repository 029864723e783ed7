import { cpSync, existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { pause } from '../../src/common/time.ts';
import type { LabFlake } from '../flake.ts';
import type { Site } from '../site.ts';
import type { Installation } from './installation.ts';
import type { LabMachine } from './machine.ts';
import { generateKey } from './ssh-access.ts';
import type { Reply } from './systemd.ts';

interface Power {
  on(): Promise<void>;
  off(): Promise<void>;
  rebootMs(): number;
}

const LSBLK_FLAGS = '--json --bytes --nodeps --output NAME,TYPE,SIZE,MODEL,SERIAL';
const SYSTEM_KEY = 'etc/ssh/ssh_host_ed25519_key';
const OK = { code: 0 };

/** A physical machine's power, its disks, and NixOS's installer, which it boots from a stick or by kexec. */
export class Hardware {
  /** What a BMC would offer. It does nothing to a machine that is on. */
  readonly powerOnCommand: string;
  /** While the stick is in, every boot is the installer's, with a new host key. */
  hasStickIn = false;
  erasures = 0;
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
  }

  get #disks(): Record<string, string | number | null>[] {
    const { name } = this.machine;
    return [
      {
        name: 'nvme0n1',
        type: 'disk',
        size: 512_110_190_592,
        model: 'LAB SSD',
        serial: name,
        id: `nvme-LAB_SSD_${name}`,
      },
      {
        name: 'sda',
        type: 'disk',
        size: 4_000_787_030_016,
        model: 'LAB HDD',
        serial: null,
        id: 'ata-LAB_HDD',
      },
    ];
  }

  putOnMachine(): void {
    const { machine, power } = this;
    machine.systemd.onReboot = () => void this.reboot();
    machine.systemd.onPowerOff = () => void power.off();
    machine.simulate('power-on', () => (machine.isOn ? OK : power.on().then(() => OK)), this.powerOnCommand);
    machine.simulate('uname', (args) =>
      args.join() === '-n'
        ? { code: 0, stdout: `${this.#isInstaller ? 'nixos' : machine.name}\n` }
        : { code: 64 },
    );
    machine.simulate('lsblk', (args) => this.#lsblk(args));
    machine.simulate('lab-kexec', () => {
      this.#isKexec = true;
      void this.reboot();
      return OK;
    });
    machine.simulate('lab-disko', () => this.#erase());
    machine.simulate('lab-nixos-install', (args) => this.#install(args));
  }

  async reboot(): Promise<void> {
    const { signal } = this.site.stopping;
    await this.power.off();
    await pause(this.power.rebootMs(), signal);
    if (!signal.aborted) await this.power.on();
  }

  /** Says what it booted. An installer mounts no disk. kexec keeps the host key, and a stick makes a new one. */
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
      cpSync(hostKey, diskKey);
      if (existsSync(machine.paths.microvms)) renameSync(machine.paths.microvms, unmounted);
      rmSync(machine.paths.currentSystem, { force: true });
    }
    if (wasInstaller && !this.#isInstaller && existsSync(unmounted))
      renameSync(unmounted, machine.paths.microvms);
    if (wasInstaller && !this.#isInstaller && existsSync(diskKey)) cpSync(diskKey, hostKey);
    else if (!this.#isKexec && (wasInstaller || this.#isInstaller)) {
      rmSync(hostKey);
      await generateKey(this.site, hostKey);
    }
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

  #lsblk(args: string[]): Reply {
    const [device, ...extra] = args.slice(5);
    if (args.slice(0, 5).join(' ') !== LSBLK_FLAGS || extra.length > 0)
      return { code: 64, stderr: `lab: lsblk does not know "${args.join(' ')}"\n` };
    const disks = this.#disks.filter(
      ({ name, id }) => !device || [`/dev/${name}`, `/dev/disk/by-id/${id}`].includes(device),
    );
    if (disks.length === 0) return { code: 32, stderr: `lsblk: ${device}: not a block device\n` };
    return { code: 0, stdout: JSON.stringify({ blockdevices: disks.map(({ id: _, ...shown }) => shown) }) };
  }

  #erase(): Reply {
    if (!this.#isInstaller)
      return {
        code: 1,
        stderr: 'wipefs: error: /dev/nvme0n1: probing initialization failed: Device or resource busy\n',
      };
    const { machine } = this;
    const { rancher, slipway, systemProfile } = machine.paths;
    for (const path of [machine.path('unmounted'), machine.path(SYSTEM_KEY), rancher, slipway, systemProfile])
      rmSync(path, { recursive: true, force: true });
    this.installation?.remove();
    this.erasures += 1;
    return OK;
  }

  /** A key among the extra files wins over a copied one. With neither, the first boot makes its own. */
  async #install([system = '', copiesHostKeys, extraFiles]: string[]): Promise<Reply> {
    const { machine } = this;
    if (copiesHostKeys === 'y') cpSync(machine.path('etc/host_key'), machine.path(SYSTEM_KEY));
    if (extraFiles) cpSync(extraFiles, machine.dir, { recursive: true });
    await this.makeBootable(system);
    return { code: 0, stdout: 'installation finished!\n' };
  }
}
