import { z } from 'zod';
import { concludeReboot } from '../steps/reboot/conclusion.ts';
import type { Reboot } from '../steps/reboot/host.ts';
import { observeReboot, planReboot, rebootSteps } from '../steps/reboot/host.ts';
import type { Runbook } from '../world.ts';

export const hostReboot: Runbook<{ cluster: string; host: string }> = {
  name: 'host-reboot',
  version: 2,
  kind: 'change',
  input: z.object({ cluster: z.string(), host: z.string() }),
  title: ({ host }) => `Reboot ${host}`,

  async run(run, { cluster, host }) {
    const { facts, steps } = await run.phase<Reboot>({
      id: 'reboot',
      observe: (context) => observeReboot(context, host),
      touches: () => [{ machine: host }],
      plan: planReboot,
      steps: (facts) => rebootSteps(facts, run.world.cluster(cluster).config.timeouts),
    });
    return concludeReboot(host, facts.machines, steps);
  },
};
