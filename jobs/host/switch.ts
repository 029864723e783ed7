import { z } from 'zod';
import { stageSystem } from '../steps/nix/activation.ts';
import { pinCommit } from '../steps/nix/build.ts';
import { nameRelease } from '../steps/nix/deployments.ts';
import { explainRevert } from '../steps/nix/rolled-back.ts';
import { concludeReboot, describeStillFailing, stillCordoned } from '../steps/reboot/conclusion.ts';
import { explainChoice, lastChangeOn } from '../steps/switch/commit.ts';
import { observeSwitch, planSwitch, type Switch, switchSteps } from '../steps/switch/index.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ cluster: z.string(), host: z.string(), ref: z.string().optional() });

export const hostSwitch: Runbook<z.output<typeof input>> = {
  name: 'host-switch',
  version: 2,
  kind: 'change',
  input,
  title: ({ host }) => `Switch ${host}`,

  async run(run, { cluster, host, ref }) {
    const { timeouts } = run.world.cluster(cluster).config;
    const { facts: last } = await run.phase({
      id: 'choose',
      observe: ({ world }) => lastChangeOn(world, host),
      touches: () => [{ machine: host }],
      steps: () => [],
    });
    const pinned = await pinCommit(run, cluster, ref ?? last?.commit);
    const choice = explainChoice(run.world, { cluster, host, ref }, last, pinned);
    const build = await stageSystem(run, cluster, host, pinned);

    const { facts, steps } = await run
      .phase<Switch | null>({
        id: 'switch',
        observe: (context) => observeSwitch(context, host, build),
        touches: () => [{ machine: host }],
        plan(seen) {
          if (!seen) return undefined;
          const plan = planSwitch(seen, build, timeouts);
          return { ...plan, blocks: plan.blocks.toSpliced(2, 0, choice) };
        },
        steps: (seen) => (seen ? switchSteps(seen, build, timeouts) : []),
      })
      .catch((error) => explainRevert(run.world, host, pinned, error));
    const system = nameRelease(pinned);
    const result = { host, commit: pinned.commit, system: build.toplevel, changed: facts !== null };
    if (!facts) return { blocks: [`${host} already runs ${system}. Nothing to do.`, choice], result };
    const blocks =
      'reboot' in facts
        ? [`${host} now runs ${system}.`, ...concludeReboot(host, facts.reboot.machines, steps).blocks]
        : [
            `${host} now runs ${system}. A new kernel takes /host reboot.`,
            ...stillCordoned(facts.machines),
            ...describeStillFailing(steps),
          ];
    return { blocks, result };
  },
};
