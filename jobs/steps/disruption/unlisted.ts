import { Refusal } from '../../../src/common/errors.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import { removalOf } from '../../../src/state/removals.ts';
import type { World } from '../../world.ts';

/** A guest of a host that the config does not name, so that Slipway can neither drain nor gate it. */
export interface UnlistedGuest {
  name: string;
  fate: 'restarts' | 'stops' | 'starts';
}

const FATES = {
  restarts: 'restarts with no drain or gates',
  stops: 'goes down with no drain, and may stay stopped',
  starts: 'starts',
};

export const describeUnlisted = ({ name, fate }: UnlistedGuest): string =>
  `${name} is not in the config, and ${FATES[fate]}.`;

async function requireHarmless(world: World, cluster: string, guests: UnlistedGuest[]): Promise<void> {
  const view = await world.cluster(cluster).etcd.observe();
  for (const { name, fate } of guests) {
    if (fate !== 'starts' && memberOnNode(view, name))
      throw new Refusal(
        `${name} would go down with an etcd member of ${cluster}, and is not in the config. Add it there first.`,
      );
    const removal = fate === 'starts' && (await removalOf(world.config, cluster, name).read());
    if (removal)
      throw new Refusal(
        `${removal.by} removed ${name} from the cluster, and its host would start it again. Take it out of the flake first.`,
      );
  }
}

/**
 * Those among the guests that `goDown`, and that `areStarted` afterwards. A guest is known by its name alone, so one
 * that shares it with an etcd member or a removed Node, in any cluster, is refused.
 */
export async function observeUnlisted(
  world: World,
  host: string,
  { running, goDown, areStarted }: Record<'running' | 'goDown' | 'areStarted', string[]>,
): Promise<UnlistedGuest[]> {
  const known = findPhysical(world.config, host).machines.map(({ name }) => name);
  const guests = [...new Set([...goDown, ...areStarted])].sort().flatMap((name): UnlistedGuest[] => {
    if (known.includes(name)) return [];
    if (!running.includes(name)) return areStarted.includes(name) ? [{ name, fate: 'starts' }] : [];
    return goDown.includes(name) ? [{ name, fate: areStarted.includes(name) ? 'restarts' : 'stops' }] : [];
  });
  if (guests.length > 0)
    await Promise.all(Object.keys(world.config.clusters).map((name) => requireHarmless(world, name, guests)));
  return guests;
}
