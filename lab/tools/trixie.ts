import { mkdir, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Failure, raise } from '../../src/common/errors.ts';
import { outputOf, runProgram } from '../../src/common/program.ts';
import { MINUTE } from '../../src/common/time.ts';
import { installOnce } from './install-once.ts';

// Programs that are newer in Debian 13 than in Debian 12 or conda-forge.

export const DEBIAN_KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';

const DEBIAN_SUITE = /^(bookworm|trixie|forky|sid|oldstable|stable|testing|unstable)$/;

async function run(argv: string[], options: { cwd?: string; signal?: AbortSignal } = {}): Promise<string> {
  return outputOf(await runProgram(argv, { ...options, timeoutMs: 30 * MINUTE }), argv[0] ?? '');
}

/** The mirror that this machine's apt uses for Debian itself. */
export async function debianMirror(): Promise<string> {
  const targets = await run([
    'apt-get',
    'indextargets',
    '--no-release-info',
    '--format',
    '$(RELEASE) $(REPO_URI)',
  ]);
  const mirrors = targets.split('\n').map((line) => line.split(' '));
  const isDebian = ([suite = '', uri = '']: string[]): boolean =>
    DEBIAN_SUITE.test(suite) && /debian/.test(uri);
  return mirrors.find(isDebian)?.[1] ?? raise(new Failure('apt is not set up with a Debian mirror.'));
}

/** Unpacks these packages, and none that they depend on, into the tool cache. Returns the root of their files. */
export function unpackFromTrixie(packages: string[], signal?: AbortSignal): Promise<string> {
  return installOnce(`trixie-${packages.join('+')}`, async (root) => {
    const mirror = await debianMirror();
    console.error(`Unpacking Debian 13's ${packages.join(', ')} into ${root}…`);
    const apt = join(root, 'apt');
    await mkdir(`${apt}/lists/partial`, { recursive: true });
    await writeFile(`${apt}/sources.list`, `deb [signed-by=${DEBIAN_KEYRING}] ${mirror} trixie main\n`);
    const options = [
      `Dir::Etc::SourceList=${apt}/sources.list`,
      'Dir::Etc::SourceParts=-',
      `Dir::State::lists=${apt}/lists`,
      `Dir::Cache=${apt}`,
      'Debug::NoLocking=1',
    ].flatMap((option) => ['-o', option]);
    await run(['apt-get', '-qq', ...options, 'update'], { signal });
    const wanted = packages.map((name) => `${name}/trixie`);
    await run(['apt-get', '-qq', ...options, 'download', ...wanted], { cwd: apt, signal });
    for (const file of await readdir(apt)) {
      if (file.endsWith('.deb')) await run(['dpkg', '--extract', join(apt, file), root], { signal });
    }
    await rm(apt, { recursive: true });
  });
}
