import { z } from 'zod';
import { listed } from '../../../src/common/blocks.ts';
import { raise } from '../../../src/common/errors.ts';
import { checkInstallFiles, checkInstallPrograms } from '../../../src/nix/nixos-anywhere.ts';
import type { Touch } from '../../../src/runs/api/index.ts';
import { deployGuest } from '../../problems/buttons.ts';
import { takeSnapshot } from '../../steps/etcd/snapshot.ts';
import { pinCommit } from '../../steps/nix/build.ts';
import { nameRelease } from '../../steps/nix/deployments.ts';
import type { Runbook } from '../../world.ts';
import { buildBeforeErasing } from './build.ts';
import { eraseAndInstall, exportPools, forgetErasedState } from './erase.ts';
import {
  type Installation,
  needsKexec,
  observeInstallation,
  observePlannedSystem,
  requireEnabled,
} from './facts.ts';
import { firstBoot, guestStates } from './first-boot.ts';
import { approvedKey, checkHostKey } from './host-key.ts';
import { bootInstaller } from './kexec.ts';
import { planInstallation } from './plan.ts';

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
        return { user: config.user, port: config.port };
      },
      touches,
      steps: ({ port }) => [checkHostKey(host, hostKey, port)],
    });
    const { key, port } = prepared.recall(approvedKey) ?? raise(new Error('No host key was approved'));
    // An installer has a key of its own, and root for its only user.
    const isInstaller = port !== undefined || (phases ? !phases.includes('kexec') : key.trust !== 'trusted');
    const login = { host, key, port, user: prepared.facts.user ?? (isInstaller ? 'root' : undefined) };

    const pinned = await pinCommit(run, flakeCluster, ref);
    const { facts: system } = await run.phase({
      id: 'evaluate',
      observe: (context) => observePlannedSystem(context, { host, flakeCluster, retire }, pinned),
      steps: () => [],
    });
    await buildBeforeErasing(run, login, system);

    const loginMs = timeouts.reboot;
    const { facts } = await run.phase<Installation>({
      id: 'install',
      observe: (context) => observeInstallation(context, login, system, { phases, retire }),
      touches,
      plan: planInstallation,
      steps: (seen) => [
        ...(seen.retirement?.hasEtcd ? takeSnapshot(seen.retirement.cluster) : []),
        ...(needsKexec(seen) ? [bootInstaller(seen, { totalMs: timeouts.copy + loginMs, loginMs })] : []),
        eraseAndInstall(seen, { totalMs: timeouts.build + timeouts.copy + loginMs, loginMs }),
        forgetErasedState(seen),
        ...(seen.phases.includes('reboot') ? [] : [exportPools(seen)]),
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
      .map(({ name }) => deployGuest(name));
    return {
      blocks: [
        `${host} runs NixOS at ${nameRelease(pinned)}.`,
        ...listed(
          'Its guests:',
          guests.map(({ name, state }) => `${name}: ${state}`),
          12,
        ),
        ...absent,
        `Now set install.enabled back to false in the config${retire ? `, and take the cluster ${retire} out` : ''}.`,
      ],
      result: { host, commit: pinned.commit, system: system.toplevel, guests, retired: retire ?? null },
    };
  },
};
