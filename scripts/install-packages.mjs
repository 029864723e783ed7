// Runs before anything is installed, so it uses Node's own modules only.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';

const stamp = 'node_modules/.slipway-lock-hash';
const wanted = createHash('sha256').update(readFileSync('package-lock.json')).digest('hex');

if (!existsSync(stamp) || readFileSync(stamp, 'utf8') !== wanted) {
  console.error('Installing npm packages…');
  // An npm that runs this passes on its own settings, such as --global or --dry-run.
  const flags = [
    '--include=dev',
    '--ignore-scripts',
    '--global=false',
    '--location=project',
    '--dry-run=false',
    '--prefix=.',
  ];
  // Standard output is left to the command that follows, which may print JSON.
  const { status } = spawnSync('npm', ['ci', ...flags], {
    stdio: ['ignore', 2, 2],
  });
  if (status !== 0) process.exit(status ?? 1);
  writeFileSync(stamp, wanted);
}
