import type { Config } from '../config/schema.ts';
import { freezeOf } from '../state/freezes.ts';

/** Why the cluster takes no changes now, if it is frozen. */
export async function describeFreeze(config: Config, cluster: string): Promise<string | undefined> {
  const freeze = await freezeOf(config, cluster).read();
  return freeze && `${freeze.by} has frozen ${cluster}: ${freeze.reason}`;
}
