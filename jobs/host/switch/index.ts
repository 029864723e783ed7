import { z } from 'zod';
import { findPhysical } from '../../../src/config/inventory.ts';
import { shortPath } from '../../../src/nix/closure.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import {
  type Activation,
  observeActivation,
  planActivation,
  stageSystem,
} from '../../steps/nix/activation.ts';
import { pinCommit } from '../../steps/nix/build.ts';
import { concludeReboot, describeStillFailing } from '../../steps/reboot/conclusion.ts';
import type { Runbook, World } from '../../world.ts';
import { stepsByActivation } from './by-activation.ts';
import { type Inhibited, observeInhibited, planByReboot, stepsByReboot } from './by-reboot.ts';

const input = z.object({ cluster: z.string(), host: z.string(), ref: z.string().optional() });

async function lastDeployedCommit(world: World, host: string): Promise<string | null> {
  const guests = findPhysical(world.config, host).machines.filter(({ isGuest }) => isGuest);
  const latest = await Promise.all(
    guests.map(async ({ name }) => (await deploymentsOf(world.config, name).read())?.runners[0]),
  );
  return (
    latest.filter((entry) => entry?.commit).sort((a, b) => (b?.at ?? 0) - (a?.at ?? 0))[0]?.commit ?? null
  );
}

type Facts = Activation | Inhibited | null;

export const hostSwitch: Runbook<z.output<typeof input>> = {
  name: 'host-switch',
  version: 2,
  kind: 'change',
  input,
  title: ({ host }) => `Switch ${host}`,

  async run(run, { cluster, host, ref }) {
    const { timeouts } = run.world.cluster(cluster).config;
    const { facts: deployed } = await run.phase({
      id: 'choose',
      observe: ({ world }) => lastDeployedCommit(world, host),
      touches: () => [{ machine: host }],
      steps: () => [],
    });
    const pinned = await pinCommit(run, cluster, ref ?? deployed ?? undefined);
    const build = await stageSystem(run, cluster, host, pinned);

    const { facts, steps } = await run.phase<Facts>({
      id: 'switch',
      observe: async (context) =>
        (await observeInhibited(context, host, build)) ?? (await observeActivation(context, host, build)),
      touches: () => [{ machine: host }],
      plan(seen) {
        if (!seen) return undefined;
        return 'reboot' in seen ? planByReboot(seen, build) : planActivation(seen, timeouts.revert);
      },
      steps(seen) {
        if (!seen) return [];
        return 'reboot' in seen ? stepsByReboot(seen, build, timeouts) : stepsByActivation(seen, timeouts);
      },
    });
    const system = `${pinned.commit.slice(0, 7)} (${shortPath(build.toplevel)})`;
    const result = { host, commit: pinned.commit, system: build.toplevel, changed: facts !== null };
    if (!facts) return { blocks: [`${host} already runs ${system}. Nothing to do.`], result };
    const blocks =
      'reboot' in facts
        ? [`${host} now runs ${system}.`, ...concludeReboot(host, steps).blocks]
        : [`${host} now runs ${system}. A new kernel takes /host reboot.`, ...describeStillFailing(steps)];
    return { blocks, result };
  },
};
