import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { codeOf, messageOf } from '../common/errors.ts';

const CAUSES: Record<string, string> = {
  ENOSPC: 'the disk is full',
  EDQUOT: 'its quota is used up',
  EROFS: 'the filesystem is read-only',
  EACCES: "Slipway's user may not",
  EPERM: "Slipway's user may not",
  ENOTDIR: "a file is in a folder's place",
  EEXIST: "a file is in a folder's place",
  EISDIR: "a folder is in a file's place",
};

/** Such as `the disk is full (ENOSPC)`. */
export function causeOf(error: unknown): string {
  const code = codeOf(error);
  return typeof code === 'string' && code in CAUSES ? `${CAUSES[code]} (${code})` : messageOf(error);
}

export const cantWrite = (path: string, error: unknown): string => `Can't write ${path}: ${causeOf(error)}.`;

/** It tries, since neither permissions nor free blocks tell of a quota or a failing disk. */
export function whyUnwritable(folder: string, bytes = 1): string | undefined {
  const probe = join(folder, `.probe-${randomUUID()}`);
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    writeFileSync(probe, Buffer.alloc(bytes));
    return undefined;
  } catch (error) {
    return cantWrite(folder, error);
  } finally {
    if (existsSync(probe)) rmSync(probe);
  }
}

const RECORD_FOLDERS = ['frozen', 'deployed', 'promoted', 'retired', 'resets', 'shutdown', 'host-keys'];
/** These have a folder for each cluster. */
const NESTED_FOLDERS = ['paused', 'removed'];

function foldersIn(folder: string): string[] {
  try {
    const names = readdirSync(folder).filter((name) => !name.startsWith('.'));
    return [folder, ...names.map((name) => join(folder, name))];
  } catch {
    return [folder];
  }
}

/** The state folder, and those of its folders for records that exist. */
export function recordFolders(stateDir: string): string[] {
  const within = [
    ...RECORD_FOLDERS.map((name) => join(stateDir, name)),
    ...NESTED_FOLDERS.flatMap((name) => foldersIn(join(stateDir, name))),
  ];
  return [stateDir, ...within.filter((folder) => existsSync(folder))];
}

export function whyRecordsUnwritable(stateDir: string): string | undefined {
  return recordFolders(stateDir)
    .map((folder) => whyUnwritable(folder))
    .find(Boolean);
}
