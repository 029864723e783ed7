import { existsSync } from 'node:fs';
import type { Config } from '../config/schema.ts';
import { type Stamp, stampSchema } from './stamp.ts';
import { StateFile } from './state-file.ts';

export function promotionOf(config: Config, machine: string): StateFile<Stamp> {
  return new StateFile(config, `promoted/${machine}`, stampSchema);
}

/**
 * Makes an agent's `role` read `server` from the moment that any worker promotes it. Otherwise Slipway would lose
 * its way to etcd as soon as the servers that the config names were removed.
 */
export function followPromotions(config: Config): void {
  for (const { guests, nodes } of Object.values(config.clusters)) {
    for (const [machine, settings] of [...Object.entries(guests), ...Object.entries(nodes)]) {
      if (settings.role !== 'agent') continue;
      const file = promotionOf(config, machine).path;
      Object.defineProperty(settings, 'role', { get: () => (existsSync(file) ? 'server' : 'agent') });
    }
  }
}
