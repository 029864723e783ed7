import { createHash } from 'node:crypto';
import { existsSync, lstatSync, mkdirSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Failure } from '../common/errors.ts';

// A folder in memory, for what reads and rollbacks must write while the state folder takes nothing.

/** Unlike /tmp, it is not on the disk that is full, and a systemd unit shares it with a terminal. */
const MEMORY = existsSync('/dev/shm') ? '/dev/shm' : tmpdir();

function pathFor(stateDir: string): string {
  return join(MEMORY, `slipway-${createHash('sha256').update(stateDir).digest('hex').slice(0, 16)}`);
}

/** Nothing unless it exists. Anyone can make a folder of that name, so it must be private, and ours. */
export function findSpareFolder(stateDir: string): string | undefined {
  const path = pathFor(stateDir);
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found?.isDirectory() || (found.mode & 0o077) !== 0) return undefined;
  const isOurs =
    found.uid === process.getuid?.() || (existsSync(stateDir) && found.uid === statSync(stateDir).uid);
  return isOurs ? path : undefined;
}

export function makeSpareFolder(stateDir: string): string {
  const path = pathFor(stateDir);
  mkdirSync(path, { recursive: true, mode: 0o700 });
  if (!findSpareFolder(stateDir)) throw new Failure(`${path} is not Slipway's alone. Delete it.`);
  return path;
}
