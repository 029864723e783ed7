import { z } from 'zod';
import { listed } from '../../../src/common/blocks.ts';
import { raise } from '../../../src/common/errors.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { shortPath } from '../../../src/nix/closure.ts';
import { checkInstallFiles, checkInstallPrograms } from '../../../src/nix/nixos-anywhere.ts';
import type { Touch } from '../../../src/runs/api/index.ts';
import { takeSnapshot } from '../../steps/etcd/snapshot.ts';
import { buildSystem, flakeOf, pinCommit } from '../../steps/nix/build.ts';
import type { Runbook } from '../../world.ts';
import { forgetErasedState, runNixosAnywhere } from './erase.ts';
import { type Installation, observeInstallation, observePlannedSystem, requireEnabled } from './facts.ts';
import { firstBoot, guestStates } from './first-boot.ts';
import { approvedKey, checkHostKey } from './host-key.ts';
import { consentToErase, planInstallation } from './plan.ts';

const input = z.object({
  host: z.string(),
  flakeCluster: z.string(),
  phases: z.array(z.string()).optional(),
  retire: z.string().optional(),
  hostKey: z.string().optional(),
  ref: z.string().optional(),
});

export const hostInstall: Runbook<z.output<typeof input>> = {
  name: 'host-install',
  version: 2,
  kind: 'change',
  input,
  title: ({ host }) => `Install ${host}`,

  async run(run, { host, flakeCluster, phases, retire, hostKey, ref }) {
    const { timeouts } = run.world.cluster(flakeCluster).config;
    const touches = (): Touch[] => [
      { machine: host },
      { cluster: flakeCluster },
      ...(retire ? [{ cluster: retire }] : []),
    ];
    const prepared = await run.phase({
      id: 'prepare',
      async observe({ world, signal }) {
        const config = requireEnabled(world, host);
        await checkInstallFiles(config);
        await checkInstallPrograms(config, signal);
        return { user: config.user };
      },
      touches,
      steps: () => [checkHostKey(host, hostKey)],
    });
    const key = prepared.recall(approvedKey) ?? raise(new Error('No host key was approved'));
    // An installer has a key of its own, and root for its only user.
    const isInstaller = phases ? !phases.includes('kexec') : key.trust !== 'trusted';
    const login = { host, key, user: prepared.facts.user ?? (isInstaller ? 'root' : undefined) };

    const pinned = await pinCommit(run, flakeCluster, ref);
    const { facts: system } = await run.phase({
      id: 'evaluate',
      observe: (context) => observePlannedSystem(context, { host, flakeCluster, retire }, pinned),
      steps: () => [],
    });
    const { buildOn, builders } = flakeOf(run.world, flakeCluster);
    const isBuilt = buildOn !== 'host' && builders[system.platform] !== host;
    if (isBuilt) await buildSystem(run, flakeCluster, findPhysical(run.world.config, host), pinned);

    const { facts } = await run.phase<Installation>({
      id: 'install',
      observe: (context) => observeInstallation(context, login, system, { phases, retire }),
      touches,
      plan: (seen) => planInstallation(seen, isBuilt),
      steps: (seen) => [
        ...(seen.retirement?.hasEtcd ? takeSnapshot(seen.retirement.cluster) : []),
        runNixosAnywhere(seen, consentToErase(seen), timeouts.build + timeouts.copy + timeouts.reboot),
        forgetErasedState(seen),
      ],
    });
    const booted = await run.phase({
      id: 'first-boot',
      observe: async () => facts,
      steps: (installed) => firstBoot(installed, timeouts.reboot),
    });

    const guests = booted.recall(guestStates) ?? [];
    const absent = guests
      .filter(({ state }) => state === 'not installed')
      .map(({ name }) => `/deploy guest:${name}`);
    return {
      blocks: [
        `${host} runs NixOS at ${pinned.commit.slice(0, 7)} (${shortPath(system.toplevel)}).`,
        ...listed(
          'Its guests:',
          guests.map(({ name, state }) => `${name}: ${state}`),
          12,
        ),
        ...(absent.length > 0 ? [{ code: absent.join('\n') }] : []),
        `Now set install.enabled back to false in the config${retire ? `, and take the cluster ${retire} out` : ''}.`,
      ],
      result: { host, commit: pinned.commit, system: system.toplevel, guests, retired: retire ?? null },
    };
  },
};
