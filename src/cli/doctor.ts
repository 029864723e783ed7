import { mkdtemp, readdir, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { count, printable } from '../common/format.ts';
import { redactDeep, redactor } from '../common/redact.ts';
import { allMachines, machineNames } from '../config/inventory.ts';
import { loadConfig } from '../config/load.ts';
import { type Connections, connect, whyAtRest } from '../main.ts';
import { checkCluster } from './doctor/cluster.ts';
import { checkDiscord } from './doctor/discord.ts';
import { type Finding, skipAll } from './doctor/finding.ts';
import { checkFlake } from './doctor/flake.ts';
import { checkRedis, checkThisMachine } from './doctor/local.ts';
import { checkInstall, checkMachine } from './doctor/machine.ts';
import { untilInterrupted } from './signals.ts';

export interface DoctorOptions {
  config: string;
  everyRunner?: boolean;
  json?: boolean;
}

const MARKS = { ok: 'ok  ', warning: 'WARN', failed: 'FAIL', skipped: '-   ' };
/** A jump host's sshd starts to drop connections when ten are logging in. */
const MOST_MACHINES_AT_ONCE = 8;
/** The only folders of the state that a check writes to. */
const WRITTEN = ['ssh', 'flakes'];

/** Run with sudo, doctor would otherwise leave files in the state folder that the bot's own user can't replace. */
async function standInFor(stateDir: string): Promise<string> {
  const scratch = await mkdtemp(join(tmpdir(), 'slipway-doctor-'));
  const entries = await readdir(stateDir).catch(() => []);
  for (const entry of entries.filter((name) => !WRITTEN.includes(name)))
    await symlink(join(stateDir, entry), join(scratch, entry));
  return scratch;
}

async function startChecks(
  world: Connections,
  stateDir: string,
  options: DoctorOptions & { signal: AbortSignal },
): Promise<Promise<Finding[]>[]> {
  const { config } = world;
  const atRest = new Map<string, string | undefined>();
  for (const name of Object.keys(config.clusters))
    atRest.set(name, await whyAtRest({ config }, name).catch(() => undefined));
  const isAtRest = (machine: string): boolean => {
    const members = allMachines(config).filter(({ name, host }) => [name, host].includes(machine));
    return members.length > 0 && members.every(({ cluster }) => atRest.get(cluster));
  };
  const limit = pLimit(MOST_MACHINES_AT_ONCE);
  return [
    checkThisMachine(config, stateDir),
    checkDiscord(config),
    checkRedis(config),
    ...machineNames(config)
      .filter((name) => !isAtRest(name))
      .flatMap((name) => [
        limit(() => checkMachine(config, world.ssh(name))),
        checkInstall(config, name, options.signal),
      ]),
    ...Object.entries(config.clusters).flatMap(([name, cluster]) =>
      atRest.get(name)
        ? Promise.resolve(
            skipAll(`cluster ${name}`, ['everything'], `it is ${atRest.get(name)}, and so are its machines`),
          )
        : [checkCluster(world, name), checkFlake(world, name, cluster, options)],
    ),
  ];
}

function print(finding: Finding, previous: Finding | undefined): void {
  const { subject, check, state, detail, fix } = finding;
  const [first, ...more] = detail.split('\n');
  const lines = [
    ...(subject === previous?.subject ? [] : [subject]),
    `  ${MARKS[state]} ${check}: ${first}`,
    ...[...more, ...(fix ? [`Fix: ${fix}`] : [])].map((line) => `       ${line}`),
  ];
  console.log(printable(lines.join('\n')));
}

/** Runs every check at once, and prints them in a fixed order. Returns the exit code. */
export async function doctor(options: DoctorOptions): Promise<number> {
  const loaded = loadConfig(options.config);
  const redact = redactor(loaded.secrets);
  const signal = untilInterrupted();
  const interrupted = new Promise<undefined>((resolve) =>
    signal.addEventListener('abort', () => resolve(undefined)),
  );
  const { stateDir } = loaded.config;
  const scratch = await standInFor(stateDir);
  const world = connect({ ...loaded, config: { ...loaded.config, stateDir: scratch } });

  const findings: Finding[] = [];
  try {
    for (const checking of await startChecks(world, stateDir, { ...options, signal })) {
      const found = await Promise.race([checking, interrupted]);
      if (!found) return 130;
      for (const finding of redactDeep(found, redact)) {
        if (!options.json) print(finding, findings.at(-1));
        findings.push(finding);
      }
    }
  } finally {
    world.close();
    await rm(scratch, { recursive: true, force: true, maxRetries: 3 });
  }
  const total = (wanted: Finding['state']): number => findings.filter(({ state }) => state === wanted).length;
  const failures = total('failed');
  console.log(
    options.json
      ? JSON.stringify({ ok: failures === 0, checks: findings })
      : `\n${total('ok')} passed, ${failures} failed, ${count(total('warning'), 'warning')}.`,
  );
  return failures === 0 ? 0 : 1;
}
