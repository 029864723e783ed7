import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { TOOLS_DIR } from './find.ts';

/** Fills a folder of the tool cache once, even if several labs start together or an earlier try was cut short. */
export async function installOnce(name: string, install: (folder: string) => Promise<void>): Promise<string> {
  const folder = join(TOOLS_DIR, name);
  const stamp = join(folder, '.complete');
  if (existsSync(stamp)) return folder;
  await mkdir(TOOLS_DIR, { recursive: true });
  // The lock lasts until this pipe closes, so it can't outlive the process.
  const lock = spawn('flock', [`${folder}.lock`, 'sh', '-c', 'echo; read _'], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  try {
    await Promise.race([once(lock.stdout, 'data'), once(lock, 'exit')]);
    if (!existsSync(stamp)) {
      await rm(folder, { recursive: true, force: true });
      await install(folder);
      await writeFile(stamp, '');
    }
    return folder;
  } finally {
    lock.stdin.end();
  }
}
