import { Refusal } from '../../../src/common/errors.ts';
import { candidatesFor, describeDisk } from '../../../src/nix/disks.ts';
import type { Survey } from '../../../src/nix/survey.ts';

// disko erases whatever has the name that the layout gives, unchecked.

type Seen = Pick<Survey, 'bootId' | 'erased' | 'spared'>;

const FIX = 'In the disko layout, name each disk by its link in /dev/disk/by-id or /dev/disk/by-path.';

/** The link names a socket, so it tells twins apart. */
const namesSocket = (device: string): boolean => device.startsWith('/dev/disk/by-path/');

/** Refuses a disk that, after another boot, could pass for one that is to be left alone. */
export function requireDistinctDisks(devices: string[], { erased, spared }: Seen): void {
  for (const [index, disk] of erased.entries()) {
    const twin = candidatesFor(disk, [...erased, ...spared]).find((other) => spared.includes(other));
    if (!twin || namesSocket(devices[index] ?? '')) continue;
    throw new Refusal(
      `After kexec, ${disk.name} can't be told from ${twin.name}, which is to be left alone.`,
      {
        details: ['They are of one size, and no serial number sets them apart.', `${FIX} Or boot from USB.`],
      },
    );
  }
}

/** It refuses and does not ask, since `--yes` would agree to erase the other disk. */
export function requireSameDisks(devices: string[], planned: Seen, now: Seen): void {
  for (const [index, disk] of now.erased.entries()) {
    const [device = '', expected] = [devices[index], planned.erased[index]];
    const candidates = candidatesFor(disk, [...planned.erased, ...planned.spared]);
    const isInPlace = namesSocket(device) || (now.bootId === planned.bootId && disk.name === expected?.name);
    const mayBeSpared = !isInPlace && candidates.some((other) => planned.spared.includes(other));
    if (expected && candidates.includes(expected) && !mayBeSpared) continue;
    throw new Refusal(`${device} may not be the disk that the plan showed, so it was not erased.`, {
      details: [
        `${device} is now ${describeDisk(disk)}`,
        ...(expected ? [`It was ${describeDisk(expected)}`] : []),
        FIX,
      ],
    });
  }
}
