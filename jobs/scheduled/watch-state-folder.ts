import { findDamage } from '../../src/state/damage.ts';
import type { World } from '../world.ts';
import { afterLook, type Concern, watchedSchema } from './watch-state.ts';

const TOPIC = 'watch-state-folder';

/** Posts once when the state folder takes no writes or has a damaged record, and once when that is over. */
export async function watchStateFolder(world: World, channel: string): Promise<void> {
  const unrecordable = await world.client.store.whyUnrecordable();
  const concerns: Concern[] = (await findDamage(world.config)).map(({ path, problem }) => ({
    key: `damaged:${path}`,
    text: problem,
    over: `${path} is no longer damaged.`,
  }));
  if (unrecordable)
    concerns.unshift({
      key: 'unwritable',
      text: `${unrecordable} Changes are stopped. Reads and rollbacks go on.`,
      over: 'The state folder takes writes again.',
    });
  const before = watchedSchema.catch({}).parse(await world.notices.memory(TOPIC));
  if (concerns.length + Object.keys(before).length === 0) return;
  const { watched, lines } = afterLook(before, { concerns, canTell: () => true });
  const blocks = lines.length > 0 ? [{ heading: "Watch · Slipway's state folder" }, ...lines] : [];
  await world.notices.post(channel, blocks, TOPIC, watched);
}
