import { createHash, randomUUID } from 'node:crypto';
import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { raise } from '../common/errors.ts';

/** Writes a file for OpenSSH to read. Its name comes from its content, so workers never spoil each other's. */
export function sshFile(stateDir: string | undefined, extension: string, content: string): string {
  const folder = join(stateDir ?? raise(new Error('This login has no state folder')), 'ssh');
  const file = join(
    folder,
    `${createHash('sha256').update(content).digest('hex').slice(0, 24)}.${extension}`,
  );
  const draft = join(folder, randomUUID());
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  writeFileSync(draft, content, { mode: content.startsWith('#!') ? 0o700 : 0o600 });
  renameSync(draft, file);
  return file;
}
