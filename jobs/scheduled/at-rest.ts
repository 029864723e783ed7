import { join } from 'node:path';
import { type Stamp, stampSchema } from '../../src/state/stamp.ts';
import { StateFile } from '../../src/state/state-file.ts';
import { shutdownOf } from '../cluster/power/record.ts';
import type { World } from '../world.ts';

export function retirementOf({ config }: Pick<World, 'config'>, cluster: string): StateFile<Stamp> {
  return new StateFile(join(config.stateDir, 'retired', `${cluster}.json`), stampSchema);
}

/** Why it is no news if the cluster doesn't answer. */
export async function whyAtRest(
  world: Pick<World, 'config'>,
  cluster: string,
): Promise<'retired' | 'shut-down' | undefined> {
  if (await retirementOf(world, cluster).read()) return 'retired';
  return (await shutdownOf(world, cluster).read()) && 'shut-down';
}
