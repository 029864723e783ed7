import { retirementOf } from '../../src/state/retirements.ts';
import { shutdownOf } from '../../src/state/shutdowns.ts';
import type { World } from '../world.ts';

/** Why it is no news if the cluster doesn't answer. */
export async function whyAtRest(
  world: Pick<World, 'config'>,
  cluster: string,
): Promise<'retired' | 'shut-down' | undefined> {
  if (await retirementOf(world.config, cluster).read()) return 'retired';
  return (await shutdownOf(world.config, cluster).read()) && 'shut-down';
}
