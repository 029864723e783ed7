import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { Failure, raise } from '../../src/common/errors.ts';
import { outputOf, runProgram } from '../../src/common/program.ts';
import { MINUTE } from '../../src/common/time.ts';
import { findOnPath } from './find.ts';
import { installOnce } from './install-once.ts';

/** Returns the `bin` folder of an environment with these packages from conda-forge. */
export async function condaEnvironment(packages: string[], signal?: AbortSignal): Promise<string> {
  const name = `conda-${createHash('sha256').update(packages.join(' ')).digest('hex').slice(0, 8)}`;
  const folder = await installOnce(name, async (prefix) => {
    const installer =
      findOnPath('micromamba', 'mamba', 'conda') ??
      raise(
        new Failure(
          `The lab needs micromamba, mamba or conda on the PATH, and found none.\nIt gets these from conda-forge: ${packages.join(', ')}.\nmicromamba is one file, and needs no root: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html`,
        ),
      );
    console.error(`Installing ${packages.join(', ')} into ${prefix}…`);
    const argv = [
      installer,
      'create',
      '--yes',
      '--quiet',
      '--prefix',
      prefix,
      '--override-channels',
      '--channel',
      'conda-forge',
      ...packages,
    ];
    outputOf(await runProgram(argv, { timeoutMs: 30 * MINUTE, signal }), 'Installing from conda-forge');
  });
  return join(folder, 'bin');
}
