import type { SshClient } from './client.ts';
import { sh } from './shell.ts';

export interface DiskUsage {
  mount: string;
  /** Of the space that is not reserved for root, as `df` counts it. */
  percent: number;
  freeBytes: number;
}

/** Several mounts of one filesystem count once. */
export function parseDf(output: string): DiskUsage[] {
  const rows = [...output.matchAll(/^(.+?) +\d+ +\d+ +(\d+) +(\d+)% +(\/.*)$/gm)];
  return [...new Map(rows.toReversed().map((row) => [row[1], row])).values()]
    .reverse()
    .map(([, , free, percent, mount = '']) => ({
      mount,
      percent: Number(percent),
      freeBytes: Number(free) * 1024,
    }));
}

/** Where guests, Nix and Kubernetes write. The root filesystem may be a read-only image, which is always full. */
export async function readDiskUsage(machine: SshClient): Promise<DiskUsage[]> {
  const { microvms, gcRoots, rancher } = machine.paths;
  const script = sh`for folder in ${[microvms, gcRoots, rancher]}; do [ ! -d "$folder" ] || df -Pk "$folder"; done`;
  return parseDf((await machine.run(script)).stdout);
}
