import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Failure } from '../common/errors.ts';
import { findSpareFolder, makeSpareFolder } from './spare-folder.ts';
import { cantWrite, whyUnwritable } from './writable.ts';

// Each run's attachments have a folder, which is in memory if the state folder had no room for them.

const ROOM_FOR_A_LOG = 256 * 1024;

/** The folders that hold one for each run. */
export function runFolderParents(stateDir: string): string[] {
  return [findSpareFolder(stateDir) ?? [], stateDir].flat().map((parent) => join(parent, 'runs'));
}

/** Where a run's attachments are. */
export function runFolder(stateDir: string, runId: string): string {
  const candidates = runFolderParents(stateDir).map((parent) => join(parent, runId));
  return candidates.find((folder) => existsSync(folder)) ?? join(stateDir, 'runs', runId);
}

/** Where they are to go. */
export function writableRunFolder(stateDir: string, runId: string): string {
  return whyUnwritable(join(stateDir, 'runs'), ROOM_FOR_A_LOG)
    ? join(makeSpareFolder(stateDir), 'runs', runId)
    : runFolder(stateDir, runId);
}

export async function saveAttachment(folder: string, name: string, text: string): Promise<void> {
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    await writeFile(join(folder, name), text);
  } catch (error) {
    throw new Failure(cantWrite(join(folder, name), error));
  }
}
