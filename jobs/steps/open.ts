import { Refusal } from '../../src/common/errors.ts';
import { describeFreeze } from '../../src/policy/restrictions.ts';
import type { World } from '../world.ts';

export async function requireOpen(world: World, clusters: string[], because: string): Promise<void> {
  for (const name of clusters) {
    const objection = world.cluster(name).config.allowChanges
      ? await describeFreeze(world.config, name)
      : `The cluster ${name} is read-only`;
    if (objection) throw new Refusal(`${objection}, and ${because}.`);
  }
}
