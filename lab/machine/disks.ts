import type { LabMachine } from './machine.ts';
import type { Reply } from './systemd.ts';

export interface LabDisk {
  name: string;
  /** Its link in /dev/disk/by-id. */
  id: string;
  size: number;
  model: string;
  serial: string | null;
  wwn: string | null;
  ptuuid: string | null;
}

const OK = { code: 0 };
const unknownCall = (program: string, args: string[]): Reply => ({
  code: 64,
  stderr: `lab: ${program} does not know "${args.join(' ')}"\n`,
});

/** A physical machine's disks, and the ZFS pool that disko may make on them. */
export class Disks {
  all: LabDisk[];
  /** Another kernel finds the disks in another order, so in an installer the first and the last trade names. */
  swapInInstaller = false;
  /** The layout makes a ZFS pool. */
  makePool = false;
  /** The links of those that were erased, in order. */
  readonly erased: string[] = [];
  pool: 'none' | 'mounted' | 'imported' | 'exported' = 'none';

  constructor(
    private readonly machine: LabMachine,
    private readonly isInstaller: () => boolean,
  ) {
    const { name } = machine;
    this.all = [
      {
        name: 'nvme0n1',
        id: `nvme-LAB_SSD_${name}`,
        size: 512_110_190_592,
        model: 'LAB SSD',
        serial: name,
        wwn: null,
        ptuuid: null,
      },
      {
        name: 'sda',
        id: 'ata-LAB_HDD',
        size: 4_000_787_030_016,
        model: 'LAB HDD',
        serial: null,
        wwn: null,
        ptuuid: null,
      },
    ];
  }

  putOnMachine(): void {
    const { machine } = this;
    machine.simulate('lsblk', (args) => this.#lsblk(args));
    machine.simulate('zpool', (args) => this.#zpool(args));
    machine.simulate('swapoff', (args) => (args.join() === '-a' ? OK : unknownCall('swapoff', args)));
    machine.simulate('mountpoint', (args) =>
      args.join(' ') === '-q /mnt'
        ? { code: this.pool === 'mounted' ? 0 : 32 }
        : unknownCall('mountpoint', args),
    );
    machine.simulate('umount', (args) => {
      if (!/^-Rv? \/mnt\/?$/.test(args.join(' '))) return unknownCall('umount', args);
      if (this.pool !== 'mounted') return { code: 1, stderr: 'umount: /mnt: not mounted\n' };
      this.pool = 'imported';
      return OK;
    });
  }

  /** Like disko, it takes whatever has that name now. */
  format(device: string): Reply {
    const disk = this.#at(device);
    if (!disk) return { code: 1, stderr: `${device}: No such file or directory\n` };
    this.erased.push(disk.id);
    this.pool = this.makePool ? 'mounted' : 'none';
    return OK;
  }

  /** The new system has another host ID, and won't import a pool that the installer still holds. */
  get canBoot(): boolean {
    return this.pool === 'none' || this.pool === 'exported';
  }

  get #named(): LabDisk[] {
    const names = this.all.map(({ name }) => name);
    if (this.swapInInstaller && this.isInstaller()) names.reverse();
    return this.all.map((disk, index) => ({ ...disk, name: names[index] ?? '' }));
  }

  #at(device: string): LabDisk | undefined {
    return this.#named.find(({ name, id }) => [`/dev/${name}`, `/dev/disk/by-id/${id}`].includes(device));
  }

  #lsblk(args: string[]): Reply {
    const [, columns, device] =
      /^--json --bytes --nodeps --output(?:-all| ([A-Z,]+))(?: (\/\S+))?$/.exec(args.join(' ')) ?? [];
    if (!columns && !args.includes('--output-all')) return unknownCall('lsblk', args);
    const disks = device ? [this.#at(device) ?? []].flat() : this.#named;
    if (disks.length === 0) return { code: 32, stderr: `lsblk: ${device}: not a block device\n` };
    const blockdevices = disks.map(({ id: _, ...disk }) =>
      Object.fromEntries(
        Object.entries({ ...disk, type: 'disk', uuid: null }).filter(
          ([column]) => columns?.split(',').includes(column.toUpperCase()) ?? true,
        ),
      ),
    );
    return { code: 0, stdout: JSON.stringify({ blockdevices }) };
  }

  #zpool(args: string[]): Reply {
    const call = args.join(' ');
    if (call === 'list') return { code: 0, stdout: this.canBoot ? 'no pools available\n' : 'NAME\nrpool\n' };
    if (call === 'list -H -o name') return { code: 0, stdout: this.canBoot ? '' : 'rpool\n' };
    if (call !== 'export -a') return unknownCall('zpool', args);
    if (this.pool === 'mounted') return { code: 1, stderr: "cannot export 'rpool': pool is busy\n" };
    if (this.pool === 'imported') this.pool = 'exported';
    return OK;
  }
}
