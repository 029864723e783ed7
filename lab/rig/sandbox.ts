import { type ChildProcess, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { raise, UsageError } from '../../src/common/errors.ts';
import { findOnPath } from '../tools/find.ts';
import { rigFile } from './tree.ts';

const CAP = { sysAdmin: 21n, sysBoot: 22n };

function hasCapability(set: 'CapEff' | 'CapBnd', capability: bigint): boolean {
  const mask = new RegExp(`^${set}:\\s*(\\w+)`, 'm').exec(readFileSync('/proc/self/status', 'utf8'))?.[1];
  return ((BigInt(`0x${mask}`) >> capability) & 1n) === 1n;
}

/** This process's own folder in the cgroup v2 hierarchy. */
function ownCgroup(): string {
  const mount = [...readFileSync('/proc/self/mounts', 'utf8').matchAll(/^\S+ (\S+) cgroup2 /gm)].at(-1)?.[1];
  const path = /^0::(.*)/m.exec(readFileSync('/proc/self/cgroup', 'utf8'))?.[1];
  return mount && path ? join(mount, path) : raise(new UsageError('The rig needs cgroup v2 to be mounted.'));
}

/** Says what this machine lacks, before anything is downloaded. */
export function checkMachine(): void {
  if (process.platform !== 'linux' || process.arch !== 'x64')
    throw new UsageError('The rig runs on Linux on x86-64 only.');
  if (process.getuid?.() !== 0 || !hasCapability('CapEff', CAP.sysAdmin))
    throw new UsageError(
      'The rig needs root, with the right to make namespaces and mounts, since it boots systemd in containers.\nSee docs/rig.md for what it does with them.',
    );
  for (const tool of ['unshare', 'nsenter', 'setpriv', 'flock', 'mount']) {
    if (!findOnPath(tool)) throw new UsageError(`The rig needs ${tool}, from util-linux, on the PATH.`);
  }
  ownCgroup();
}

/** Runs a command in namespaces of its own. They end with the command, with this process, or on SIGTERM. */
export function startSandbox(given: string, command: string[]): ChildProcess {
  mkdirSync(given, { recursive: true, mode: 0o700 });
  const folder = realpathSync(given);
  if (/[\s,:\\]/.test(folder))
    throw new UsageError(`The rig's folder is named in mount options, so it can't be ${folder}`);
  const entries = readdirSync(folder);
  if (entries.length > 0 && !entries.includes('rig.lock'))
    throw new UsageError(`${folder} holds files that are not the rig's. Give it an empty folder.`);
  const cgroup = join(ownCgroup(), `slipway-rig-${randomBytes(4).toString('hex')}`);
  // In a session of its own, the keeper survives a kill of this process's whole group, and cleans up.
  return spawn('setpriv', ['--pdeathsig', 'TERM', rigFile('sandbox/keep'), folder, cgroup, ...command], {
    stdio: ['ignore', 'inherit', 'inherit'],
    detached: true,
  });
}

/** The sandbox's folder in memory. Nothing of the rig starts anywhere else. */
export function requireSandbox(): string {
  const work = process.env.SLIPWAY_RIG_WORK;
  if (!work || hasCapability('CapBnd', CAP.sysBoot))
    throw new UsageError('The rig runs only in its own namespaces. Start it with npm run test:real.');
  return work;
}
