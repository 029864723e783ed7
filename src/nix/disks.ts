import { z } from 'zod';
import { formatBytes } from '../common/format.ts';
import type { SshClient } from '../ssh/client.ts';
import { type Script, sh } from '../ssh/shell.ts';

// Which disk is which. Names such as sda and nvme0n1 are given out anew at each boot.

const text = z
  .string()
  .nullish()
  .transform((value) => value?.trim() || null);

const disksSchema = z.object({
  blockdevices: z.array(
    z.object({
      name: z.string(),
      type: z.string(),
      size: z.coerce.number(),
      model: text,
      serial: text,
      wwn: text,
      /** Of its partition table, and of a filesystem on the whole disk. */
      ptuuid: text,
      uuid: text,
    }),
  ),
});
export type Disk = z.output<typeof disksSchema>['blockdevices'][number];

/** An older lsblk fails on a column that it doesn't know, so it is asked for all that it has. */
const listDisks = (devices: string[]): Script => sh`lsblk --json --bytes --nodeps --output-all ${devices}`;
const parseDisks = (json: string): Disk[] => disksSchema.parse(JSON.parse(json)).blockdevices;

export async function readDisks(machine: SshClient): Promise<Disk[]> {
  return parseDisks(await machine.output('Listing the disks', listDisks([]))).filter(
    ({ type }) => type === 'disk',
  );
}

export async function readDiskAt(machine: SshClient, device: string): Promise<Disk | undefined> {
  const { code, stdout } = await machine.run(listDisks([device]));
  return code === 0 ? parseDisks(stdout)[0] : undefined;
}

export const describeDisk = ({ name, size, model, serial }: Disk): string =>
  [name, formatBytes(size), model, serial].filter(Boolean).join(' · ');

/** Models are left out, since each version of lsblk spells them in its own way. */
function mayBeSame(one: Disk, other: Disk): boolean {
  const shared = (['serial', 'wwn'] as const).filter((key) => one[key] && other[key]);
  return one.size === other.size && (shared.length === 0 || shared.some((key) => one[key] === other[key]));
}

/**
 * Those of an earlier boot's disks that this one may be. Virtual disks often have no serial number, and cheap
 * ones share theirs, so what is written on a disk settles a tie.
 */
export function candidatesFor(disk: Disk, earlier: Disk[]): Disk[] {
  return (['serial', 'wwn', 'ptuuid', 'uuid'] as const).reduce(
    (candidates, key) => {
      const equal = candidates.filter((candidate) => disk[key] && candidate[key] === disk[key]);
      return equal.length > 0 ? equal : candidates;
    },
    earlier.filter((candidate) => mayBeSame(candidate, disk)),
  );
}

/** A link in /dev/disk follows the disk or its socket, and not the order in which the kernel finds it. */
export const isKernelName = (device: string): boolean => !device.startsWith('/dev/disk/');
