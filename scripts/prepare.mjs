// npm runs this before it packs a checkout, as it does for an install from a git URL.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, realpathSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';

const COMPILER = 'node_modules/typescript/bin/tsc';
const run = (...args) => execFileSync(process.execPath, args, { stdio: ['ignore', 2, 2] });

/**
 * For `npm install --global git+…`, npm prepares its temporary clone with an install that inherits --global.
 * That swaps the folder that is being filled for a link to the clone, which npm then deletes. This puts a folder
 * back. `bundleDependencies` makes npm finish with this package before it unpacks any other into that folder.
 */
function undoLinkToTemporaryClone() {
  const { _PACOTE_NO_PREPARE_: isGitInstall, npm_config_global_prefix: prefix = '' } = process.env;
  const installed = join(prefix, 'lib/node_modules/slipway');
  if (!isGitInstall || !existsSync(installed) || realpathSync(installed) !== realpathSync('.')) return;
  unlinkSync(installed);
  mkdirSync(installed);
}

undoLinkToTemporaryClone();
if (!existsSync(COMPILER)) run('scripts/install-packages.mjs');
run('scripts/build.mjs');
