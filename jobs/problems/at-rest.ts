import { retirementOf } from '../../src/state/retirements.ts';
import { shutdownOf } from '../../src/state/shutdowns.ts';
import { UnreadableState } from '../../src/state/state-file.ts';
import type { World } from '../world.ts';

/** Why it is no news if the cluster doesn't answer. A record that can't be read keeps nothing quiet. */
export async function whyAtRest(
  world: Pick<World, 'config'>,
  cluster: string,
): Promise<'retired' | 'shut-down' | undefined> {
  const isRecorded = (stored: object | undefined): boolean =>
    stored !== undefined && !(stored instanceof UnreadableState);
  if (isRecorded(await retirementOf(world.config, cluster).inspect())) return 'retired';
  return isRecorded(await shutdownOf(world.config, cluster).inspect()) ? 'shut-down' : undefined;
}
