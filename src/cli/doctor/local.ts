import { accessSync, constants, existsSync, statfsSync } from 'node:fs';
import { dirname } from 'node:path';
import { runProgram } from '../../common/program.ts';
import { SECOND } from '../../common/time.ts';
import { machineNames } from '../../config/inventory.ts';
import type { Config } from '../../config/schema.ts';
import { readRedisSettings } from '../../runs/store/redis-settings.ts';
import { findDamage } from '../../state/damage.ts';
import { recordFolders } from '../../state/writable.ts';
import { examine, type Finding, failed, ok, skipAll, type Verdict, warning } from './finding.ts';

const isInstalled = (...argv: string[]): Promise<boolean> =>
  runProgram(argv, { timeoutMs: 20 * SECOND }).then(
    () => true,
    () => false,
  );

async function programs(config: Config): Promise<Verdict> {
  const needed = [
    ...(machineNames(config).length > 0 ? ['ssh', 'ssh-keygen'] : []),
    ...(Object.values(config.clusters).some(({ flake }) => flake) ? ['git', 'nix', 'nix-store'] : []),
    'flock',
    'timeout',
  ];
  const found = await Promise.all(needed.map((program) => isInstalled(program, '--version')));
  const missing = needed.filter((_, index) => !found[index]);
  return missing.length === 0
    ? ok(needed.join(', '))
    : failed(`Not on the PATH: ${missing.join(', ')}`, 'Install them, or add their folder to programs.path.');
}

/** It writes nothing there. */
async function stateFolder(config: Config, stateDir: string): Promise<Verdict> {
  let nearest = stateDir;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  for (const folder of [nearest, ...recordFolders(stateDir).slice(1)])
    accessSync(`${folder}/`, constants.W_OK | constants.X_OK);
  const { bavail, blocks } = statfsSync(nearest);
  if (blocks > 0 && bavail === 0) return failed(`The disk of ${stateDir} is full`, 'Free some space on it.');
  const damage = await findDamage({ ...config, stateDir });
  return damage.length > 0
    ? failed(damage.map(({ problem }) => problem).join('\n'), 'Restore each from a backup, or delete it.')
    : ok(stateDir);
}

export function checkThisMachine(config: Config, stateDir: string): Promise<Finding[]> {
  const subject = 'this machine';
  return Promise.all([
    examine(subject, 'programs', 'Check programs.path.', () => programs(config)),
    examine(
      subject,
      'state folder',
      `Give ${stateDir} to the user who runs Slipway, or change stateDir.`,
      () => stateFolder(config, stateDir),
    ),
  ]);
}

const setting = (line: string): string => `Put "${line}" in redis.conf, and run CONFIG SET ${line}.`;

export async function checkRedis({ redis: { url } }: Config): Promise<Finding[]> {
  const subject = 'redis';
  if (!url) {
    const verdict = (await isInstalled('redis-server', '--version'))
      ? ok('embedded: Slipway starts it, with persistence on and eviction off')
      : failed('redis-server is not on the PATH', 'Install it, or set redis.url.');
    return [{ subject, check: 'server', ...verdict }];
  }
  const reading = readRedisSettings(url);
  const server = await examine(
    subject,
    'server',
    'Start Redis, or correct redis.url and its password.',
    async () => {
      const { version, isReplica } = await reading;
      if (isReplica) return failed('It is a replica', 'Point redis.url at the primary.');
      return Number.parseInt(version, 10) < 5
        ? failed(`Redis ${version} is too old`, 'Upgrade Redis.')
        : ok(version);
    },
  );
  if (server.state === 'failed')
    return [server, ...skipAll(subject, ['persistence', 'eviction'], 'no server')];

  const { appendOnly, appendFsync, evictionPolicy } = await reading;
  let persistence = ok(`append-only file${appendFsync ? ', synced at every write' : ''}`);
  if (!appendOnly)
    persistence = failed('The append-only file is off, so a restart forgets runs', setting('appendonly yes'));
  else if (appendFsync && appendFsync !== 'always')
    persistence = warning(
      `appendfsync is ${appendFsync}, so a power cut can lose the record of a step that happened`,
      setting('appendfsync always'),
    );
  const eviction =
    evictionPolicy === 'noeviction'
      ? ok(evictionPolicy)
      : failed(
          `The policy ${evictionPolicy} can drop runs and locks`,
          setting('maxmemory-policy noeviction'),
        );
  return [
    server,
    { subject, check: 'persistence', ...persistence },
    { subject, check: 'eviction', ...eviction },
  ];
}
