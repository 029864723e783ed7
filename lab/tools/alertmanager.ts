import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { installOnce } from './install-once.ts';
import { unpackFromTrixie } from './trixie.ts';

/**
 * The start of its command. Debian's build reads its templates from /usr/share and has no flag for that, so a copy
 * gets a relative path of the same length, and runs in the package's folder.
 */
export async function ensureAlertmanager(): Promise<string[]> {
  const root = await unpackFromTrixie(['prometheus-alertmanager']);
  const folder = await installOnce('alertmanager', async (folder) => {
    const program = await readFile(join(root, 'usr/bin/prometheus-alertmanager'), 'latin1');
    const relocated = program.replaceAll('/usr/share/prometheus/', 'usr/share/prometheus//');
    await mkdir(folder);
    await writeFile(join(folder, 'alertmanager'), relocated, { encoding: 'latin1', mode: 0o755 });
  });
  return ['env', `--chdir=${root}`, join(folder, 'alertmanager')];
}
