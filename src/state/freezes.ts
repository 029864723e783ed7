import { join } from 'node:path';
import { z } from 'zod';
import type { World } from '../../jobs/world.ts';
import { Refusal } from '../common/errors.ts';
import { StateFile } from './state-file.ts';

const freezeSchema = z.object({ by: z.string(), at: z.string(), reason: z.string() });

export function freezeOf(
  { config }: Pick<World, 'config'>,
  cluster: string,
): StateFile<z.output<typeof freezeSchema>> {
  return new StateFile(join(config.stateDir, 'frozen', `${cluster}.json`), freezeSchema);
}

/** Why the cluster takes no changes now, if it is frozen. */
export async function describeFreeze(
  world: Pick<World, 'config'>,
  cluster: string,
): Promise<string | undefined> {
  const freeze = await freezeOf(world, cluster).read();
  return freeze && `${freeze.by} has frozen ${cluster}: ${freeze.reason}`;
}

/** For a run that touches more clusters than its own. `because` says how, and ends the refusal. */
export async function requireOpen(world: World, clusters: string[], because: string): Promise<void> {
  for (const name of clusters) {
    const objection = world.cluster(name).config.allowChanges
      ? await describeFreeze(world, name)
      : `The cluster ${name} is read-only`;
    if (objection) throw new Refusal(`${objection}, and ${because}.`);
  }
}
