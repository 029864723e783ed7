import { retirementOf } from '../../src/state/retirements.ts';
import { shutdownOf } from '../../src/state/shutdowns.ts';
import type { World } from '../world.ts';

/** Why it is no news if the cluster doesn't answer. A record that can't be read keeps nothing quiet. */
export async function whyAtRest(
  world: Pick<World, 'config'>,
  cluster: string,
): Promise<'retired' | 'shut-down' | undefined> {
  if (await retirementOf(world.config, cluster).readIfIntact()) return 'retired';
  return (await shutdownOf(world.config, cluster).readIfIntact()) ? 'shut-down' : undefined;
}
