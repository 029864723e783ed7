import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, realpath, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { UsageError } from '../src/common/errors.ts';
import { runProgram, signalProcess } from '../src/common/program.ts';
import { MINUTE } from '../src/common/time.ts';

const MARKER = '.slipway-lab';
const OWN_ENTRIES = [
  'lab.json',
  'slipway.yaml',
  'flake',
  'logs',
  'machines',
  'nix',
  'pki',
  'ssh',
  'state',
  'bin',
];

/** Nix makes its stores read-only. */
export async function removeTree(path: string): Promise<void> {
  await runProgram(['chmod', '-R', 'u+w', path], { timeoutMs: MINUTE });
  await rm(path, { recursive: true, force: true, maxRetries: 3 });
}

/** Clears what an earlier lab left in the folder, and touches nothing else. Returns its real path. */
export async function prepareFolder(given: string): Promise<string> {
  await mkdir(given, { recursive: true });
  const dir = await realpath(given);
  if (!/^[\w./+@-]+$/.test(dir))
    throw new UsageError(
      `The lab's folder holds a Nix store, so its path can't have spaces or special characters: ${dir}`,
    );
  const marker = join(dir, MARKER);
  const taken = (await readdir(dir)).filter((entry) => OWN_ENTRIES.includes(entry));
  if (existsSync(marker)) {
    const pid = Number(await readFile(marker, 'utf8'));
    if (pid && signalProcess(pid, 0))
      throw new UsageError(`A lab is running in ${dir} already (process ${pid}).`);
    for (const entry of taken) await removeTree(join(dir, entry));
  } else if (taken.length > 0) {
    throw new UsageError(
      `${dir} holds ${taken.join(', ')}, which the lab would overwrite. Give it an empty folder.`,
    );
  }
  await writeFile(marker, String(process.pid));
  return dir;
}

export async function releaseFolder(dir: string): Promise<void> {
  await rm(join(dir, 'lab.json'), { force: true });
  await writeFile(join(dir, MARKER), '');
}
