import { mkdir, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Failure } from '../../src/common/errors.ts';
import { outputOf, runProgram } from '../../src/common/program.ts';
import { MINUTE } from '../../src/common/time.ts';
import { sh } from '../../src/ssh/shell.ts';
import { findOnPath } from './find.ts';
import { installOnce } from './install-once.ts';

export interface DebianProgram {
  /** The program's own package first. */
  packages: string[];
  /** Launcher name to path inside the package. */
  programs: Record<string, string>;
  libraryFolders: string[];
  env?: Record<string, string>;
  otherwise: string;
}

/** Unpacks a Debian package and what it lacks into the tool cache: no root, and nothing installed system-wide. */
export async function unpackFromDebian(wanted: DebianProgram, signal?: AbortSignal): Promise<string> {
  const folder = await installOnce(
    `debian-${wanted.packages.join('+')}-${Object.keys(wanted.programs).length}`,
    async (prefix) => {
      if (!findOnPath('apt-get') || !findOnPath('dpkg')) throw new Failure(wanted.otherwise);
      console.error(`Unpacking Debian's ${wanted.packages.join(', ')} into ${prefix}…`);
      const [apt, root, bin] = [join(prefix, 'apt'), join(prefix, 'root'), join(prefix, 'bin')];
      for (const path of [`${apt}/lists/partial`, `${apt}/archives/partial`, root, bin])
        await mkdir(path, { recursive: true });
      const run = async (...argv: string[]): Promise<string> =>
        outputOf(
          await runProgram(argv, { timeoutMs: 30 * MINUTE, signal }),
          `${wanted.otherwise} Getting it from Debian`,
        );
      const aptGet = [
        'apt-get',
        '-qq',
        '-o',
        `Dir::State::lists=${apt}/lists`,
        '-o',
        `Dir::Cache=${apt}`,
        '-o',
        'Debug::NoLocking=1',
      ];
      await run(...aptGet, 'update');
      await run(
        ...aptGet,
        'install',
        '--yes',
        '--reinstall',
        '--download-only',
        '--no-install-recommends',
        ...wanted.packages,
      );
      for (const file of await readdir(`${apt}/archives`)) {
        if (file.endsWith('.deb')) await run('dpkg', '--extract', `${apt}/archives/${file}`, root);
      }
      await rm(apt, { recursive: true });

      const multiarch = `${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux-gnu`;
      const libraries = [...wanted.libraryFolders, `usr/lib/${multiarch}`, `lib/${multiarch}`].map((path) =>
        join(root, path),
      );
      const env = [
        `LD_LIBRARY_PATH=${libraries.join(':')}`,
        ...Object.entries(wanted.env ?? {}).map(([key, path]) => `${key}=${join(root, path)}`),
      ];
      for (const [name, path] of Object.entries(wanted.programs)) {
        await writeFile(
          join(bin, name),
          `#!/bin/sh\n${sh`export ${env}; exec ${join(root, path)} "$@"`.text}\n`,
          { mode: 0o755 },
        );
      }
    },
  );
  return join(folder, 'bin');
}
