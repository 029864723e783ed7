import { relative } from 'node:path';
import { findDamage } from '../../src/state/damage.ts';
import type { Problem } from '../problems/problem.ts';
import type { World } from '../world.ts';
import { reviseAlerts } from './alerts/index.ts';
import { STATE_FOLDER } from './alerts/messages.ts';
import { afterLook } from './alerts/tracking.ts';

export async function stateFolderProblems({ config, client }: World): Promise<Problem[]> {
  const common = { area: 'State folder', isBroken: true, buttons: [] };
  const damaged = (await findDamage(config)).map(({ path, problem }) => ({
    ...common,
    key: `state/${relative(config.stateDir, path).replace(/[^\w./-]/g, '_')}`,
    title: "A record of Slipway's is damaged",
    lines: [problem],
    over: `${path} is no longer damaged`,
  }));
  const unrecordable = await client.store.whyUnrecordable();
  const unwritable = {
    ...common,
    key: 'state/unwritable',
    title: "Slipway can't record changes",
    lines: [`${unrecordable} Changes are stopped. Reads and rollbacks go on.`],
    over: 'The state folder takes writes again',
  };
  return unrecordable ? [unwritable, ...damaged] : damaged;
}

/** Alerts while the state folder takes no writes, or has a damaged record. */
export async function watchStateFolder(world: World, everyMs: number): Promise<void> {
  const look = { at: Date.now(), problems: await stateFolderProblems(world), canTell: () => true };
  await reviseAlerts(world, ({ sources }) => {
    const before = sources[STATE_FOLDER]?.tracked ?? [];
    sources[STATE_FOLDER] = { lookedAt: look.at, everyMs, tracked: afterLook(before, look) };
    return before.length + look.problems.length > 0;
  });
}
