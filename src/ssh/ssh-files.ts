import { createHash, randomUUID } from 'node:crypto';
import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { raise } from '../common/errors.ts';
import { makeSpareFolder } from '../state/spare-folder.ts';

function writeIn(parent: string, name: string, content: string): string {
  const folder = join(parent, 'ssh');
  const draft = join(folder, randomUUID());
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  try {
    writeFileSync(draft, content, { mode: content.startsWith('#!') ? 0o700 : 0o600 });
    renameSync(draft, join(folder, name));
  } finally {
    rmSync(draft, { force: true });
  }
  return join(folder, name);
}

/** Writes a file for OpenSSH to read. Its name comes from its content, so workers never spoil each other's. */
export function sshFile(stateDir: string | undefined, extension: string, content: string): string {
  const parent = stateDir ?? raise(new Error('This login has no state folder'));
  const name = `${createHash('sha256').update(content).digest('hex').slice(0, 24)}.${extension}`;
  try {
    return writeIn(parent, name, content);
  } catch {
    // A login can depend on this file, and a full disk must cut off no machine.
    return writeIn(makeSpareFolder(parent), name, content);
  }
}
