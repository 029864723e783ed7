import { join } from 'node:path';
import { z } from 'zod';
import { StateFile } from '../../src/common/state-file.ts';
import type { World } from '../world.ts';
import { shutdownOf } from './power/record.ts';

const retirementSchema = z.object({ at: z.string(), by: z.string(), run: z.string() });

export function retirementOf(
  { config }: World,
  cluster: string,
): StateFile<z.output<typeof retirementSchema>> {
  return new StateFile(join(config.stateDir, 'retired', `${cluster}.json`), retirementSchema);
}

/** Why it is no news if the cluster doesn't answer. */
export async function whyAtRest(world: World, cluster: string): Promise<'retired' | 'shut-down' | undefined> {
  if (await retirementOf(world, cluster).read()) return 'retired';
  return (await shutdownOf(world, cluster).read()) && 'shut-down';
}
