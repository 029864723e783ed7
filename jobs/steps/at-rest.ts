import { join } from 'node:path';
import { type Stamp, stampSchema } from '../../src/common/stamp.ts';
import { StateFile } from '../../src/common/state-file.ts';
import type { World } from '../world.ts';
import { shutdownOf } from './power/record.ts';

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
