// npm runs this before it packs a checkout, as it does for an install from a git URL.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';

const COMPILER = 'node_modules/typescript/bin/tsc';
const run = (...args) => execFileSync(process.execPath, args, { stdio: ['ignore', 2, 2] });

if (!existsSync(COMPILER)) run('scripts/install-packages.mjs');
run(COMPILER);
