import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { allMachines, machineNames } from '../config/inventory.ts';
import type { Config } from '../config/schema.ts';
import { approvedKeyOf } from './approved-keys.ts';
import { deploymentsOf } from './deployments.ts';
import { freezeOf } from './freezes.ts';
import { pausesOf } from './pauses.ts';
import { promotionOf } from './promotions.ts';
import { removalOf } from './removals.ts';
import { resetOf } from './resets.ts';
import { retirementOf } from './retirements.ts';
import { shutdownOf } from './shutdowns.ts';
import { type StateFile, UnreadableState } from './state-file.ts';

type AnyFile = Pick<StateFile<object>, 'path' | 'inspect'>;

async function filesOfCluster(config: Config, cluster: string): Promise<AnyFile[]> {
  const namesIn = async (folder: string): Promise<string[]> =>
    (await readdir(join(config.stateDir, folder, cluster)).catch(() => [])).flatMap(
      (name) => /^(.*)\.json$/.exec(name)?.[1] ?? [],
    );
  return [
    freezeOf(config, cluster),
    shutdownOf(config, cluster),
    retirementOf(config, cluster),
    resetOf(config, cluster),
    ...(await namesIn('paused')).map((namespace) => pausesOf(config, { cluster, namespace })),
    ...(await namesIn('removed')).map((node) => removalOf(config, cluster, node)),
  ];
}

/** Every record of this config's that can't be read, so that people hear of it before a run needs it. */
export async function findDamage(config: Config): Promise<{ path: string; problem: string }[]> {
  const files: AnyFile[] = [
    ...(await Promise.all(Object.keys(config.clusters).map((name) => filesOfCluster(config, name)))).flat(),
    ...allMachines(config).flatMap(({ name }) => [deploymentsOf(config, name), promotionOf(config, name)]),
    ...machineNames(config).map((name) => approvedKeyOf(config, name)),
  ];
  const found = await Promise.all(files.map(async (file) => ({ file, stored: await file.inspect() })));
  return found.flatMap(({ file, stored }) =>
    stored instanceof UnreadableState ? { path: file.path, problem: stored.message } : [],
  );
}
