import { mkdtemp, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { count, printable } from '../common/format.ts';
import { redactDeep, redactor } from '../common/redact.ts';
import { machineNames } from '../config/inventory.ts';
import { loadConfig } from '../config/load.ts';
import { type Connections, connect } from '../main.ts';
import { checkCluster } from './doctor/cluster.ts';
import { checkDiscord } from './doctor/discord.ts';
import type { Finding } from './doctor/finding.ts';
import { checkFlake } from './doctor/flake.ts';
import { checkRedis, checkThisMachine } from './doctor/local.ts';
import { checkMachine } from './doctor/machine.ts';
import { untilInterrupted } from './signals.ts';

export interface DoctorOptions {
  config: string;
  everyRunner?: boolean;
  json?: boolean;
}

const MARKS = { ok: 'ok  ', warning: 'WARN', failed: 'FAIL', skipped: '-   ' };
/** A jump host's sshd starts to drop connections when ten are logging in. */
const MOST_MACHINES_AT_ONCE = 8;
/** What the checks read from the state folder. */
const RECORDS = ['host-keys', 'promoted'];

function startChecks(
  world: Connections,
  stateDir: string,
  options: DoctorOptions & { signal: AbortSignal },
): Promise<Finding[]>[] {
  const { config } = world;
  const limit = pLimit(MOST_MACHINES_AT_ONCE);
  return [
    checkThisMachine(config, stateDir),
    checkDiscord(config),
    checkRedis(config),
    ...machineNames(config).map((name) => limit(() => checkMachine(config, world.machine(name)))),
    ...Object.entries(config.clusters).flatMap(([name, cluster]) => [
      checkCluster(world, name),
      checkFlake(world, name, cluster, options),
    ]),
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
  // Run with sudo, it would otherwise leave files in the state folder that the bot's own user can't replace.
  const { stateDir } = loaded.config;
  const scratch = await mkdtemp(join(tmpdir(), 'slipway-doctor-'));
  for (const folder of RECORDS) await symlink(join(stateDir, folder), join(scratch, folder));
  const world = connect({ ...loaded, config: { ...loaded.config, stateDir: scratch } });

  const findings: Finding[] = [];
  try {
    for (const checking of startChecks(world, stateDir, { ...options, signal })) {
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
