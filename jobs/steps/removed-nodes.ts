import { mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { codeOf, Refusal, raise } from '../../src/common/errors.ts';
import { findGuest } from '../../src/config/inventory.ts';
import type { World } from '../world.ts';

// Files, not Redis: the record has to outlast the run, and the loss of Redis too.

const FORMAT = 1;
const removalSchema = z.object({
  format: z.literal(FORMAT),
  at: z.string(),
  by: z.string(),
  run: z.string(),
});
type Removal = z.output<typeof removalSchema>;

const fileOf = (world: World, cluster: string, node: string): string =>
  join(world.config.stateDir, 'removed', cluster, `${node}.json`);

export async function recordRemoval(
  world: World,
  cluster: string,
  node: string,
  removal: Omit<Removal, 'format'>,
): Promise<void> {
  const file = fileOf(world, cluster, node);
  await mkdir(dirname(file), { recursive: true });
  await writeFile(`${file}.new`, JSON.stringify({ format: FORMAT, ...removal }), { flush: true });
  await rename(`${file}.new`, file);
}

export function forgetRemoval(world: World, cluster: string, node: string): Promise<void> {
  return rm(fileOf(world, cluster, node), { force: true });
}

/** Refuses to start a guest that was removed, unless that is what was asked for. Then it returns the plan's warning. */
export async function checkNotRemoved(world: World, guest: string, rejoin: boolean): Promise<string[]> {
  const { cluster, node } = findGuest(world.config, guest);
  const file = fileOf(world, cluster, node);
  const text = await readFile(file, 'utf8').catch((error) =>
    codeOf(error) === 'ENOENT' ? undefined : raise(error),
  );
  if (text === undefined) return [];
  const removal =
    removalSchema.safeParse(JSON.parse(text)).data ??
    raise(new Refusal(`${file} is in a format that this release doesn't read. Upgrade Slipway.`));
  const history = `${removal.by} removed ${node} from the cluster on ${removal.at.slice(0, 10)}`;
  if (rejoin) return [`${history}. This brings it back.`];
  throw new Refusal(`${history}, and a deploy would bring it back.`, {
    details: ['If that is what you want:', { code: `/deploy guest:${guest} rejoin:true` }],
  });
}
