import { z } from 'zod';
import type { Config, HostConfig } from './schema.ts';
import { localPath, name, remotePath, type Surroundings } from './values.ts';

/** nixos-anywhere's, in the order in which it runs them. */
export const INSTALL_PHASES = ['kexec', 'disko', 'install', 'reboot'] as const;

/** The keys of a physical machine that say how it is powered on and installed. */
export function lifecycleKeys(around: Surroundings) {
  return {
    powerOn: z.strictObject({ on: name.optional(), run: z.array(z.string()).min(1) }).optional(),
    install: z
      .strictObject({
        enabled: z.boolean().default(false),
        program: z.array(z.string()).min(1).default(['nixos-anywhere']),
        user: name.optional(),
        port: z.int().min(1).max(65535).optional(),
        extraFiles: localPath(around).optional(),
        diskEncryptionKeys: z.record(remotePath, localPath(around)).default({}),
      })
      .prefault({}),
  };
}

type Lifecycle = Pick<HostConfig, 'powerOn' | 'install'>;

/** A physical host may also be a Node, and then either entry may have the key. */
function entriesOf({ hosts, clusters }: Config, machine: string): Lifecycle[] {
  return [hosts, ...Object.values(clusters).map(({ nodes }) => nodes)].flatMap(
    (table): Lifecycle | [] => table[machine] ?? [],
  );
}

export function powerOnOf(config: Config, machine: string): Lifecycle['powerOn'] {
  return entriesOf(config, machine).find(({ powerOn }) => powerOn)?.powerOn;
}

/** Nothing unless it is enabled. */
export function installOf(config: Config, machine: string): Lifecycle['install'] | undefined {
  return entriesOf(config, machine).find(({ install }) => install.enabled)?.install;
}
