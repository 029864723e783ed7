import { once } from 'node:events';
import { mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { removeTree } from '../../lab/folder.ts';
import { Lab, type LabOptions } from '../../lab/lab.ts';
import { profileNamed } from '../../lab/topology.ts';
import { untilInterrupted } from './signals.ts';

async function runLab(options: LabOptions, announce: (lab: Lab) => string): Promise<void> {
  const interrupted = untilInterrupted();
  const lab = await Lab.start({ ...options, flakeEvery: '10s', signal: interrupted }).catch(
    (error: unknown) => {
      if (!interrupted.aborted) throw error;
    },
  );
  if (!lab) return;
  console.log(announce(lab));
  if (!interrupted.aborted) await once(interrupted, 'abort');
  await lab.stop();
}

export function labUp(dir: string, profile: string): Promise<void> {
  return runLab(
    { dir, topology: profileNamed(profile) },
    (lab) => `The lab is up at ${lab.url}. See ${join(dir, 'lab.json')}.`,
  );
}

export async function demo(profile: string): Promise<void> {
  const topology = profileNamed(profile);
  const dir = await mkdtemp(join(tmpdir(), 'slipway-demo-'));
  console.log('Starting a small cluster and the bot…');
  try {
    // A person reads the plan before pressing anything.
    const options: LabOptions = { dir, topology, confirmWithin: '15m' };
    await runLab(options, (lab) => `\nOpen ${lab.url} and try /etcd status. Ctrl-C stops everything.`);
  } finally {
    await removeTree(dir);
  }
}
