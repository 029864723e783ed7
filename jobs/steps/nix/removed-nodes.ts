import { button } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { findGuest } from '../../../src/config/inventory.ts';
import { removalOf } from '../../../src/state/removals.ts';
import type { World } from '../../world.ts';

/** Refuses to start a guest that was removed, unless that is what was asked for. Then it returns the plan's warning. */
export async function checkNotRemoved(world: World, guest: string, rejoin: boolean): Promise<string[]> {
  const { cluster, node } = findGuest(world.config, guest);
  const removal = await removalOf(world.config, cluster, node).read();
  if (!removal) return [];
  const history = `${removal.by} removed ${node} from the cluster on ${removal.at.slice(0, 10)}`;
  if (rejoin) return [`${history}. This brings it back.`];
  throw new Refusal(`${history}, and a deploy would bring it back.`, {
    details: [button(`Bring ${guest} back`, `/deploy guest:${guest} rejoin:true`)],
  });
}

export async function requireNotRemoved(world: World, guest: string, consequence: string): Promise<void> {
  const { cluster, node } = findGuest(world.config, guest);
  const removal = await removalOf(world.config, cluster, node).read();
  if (removal) throw new Refusal(`${removal.by} removed ${node} from the cluster, and ${consequence}`);
}
