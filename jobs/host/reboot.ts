import { z } from 'zod';
import { listed } from '../../src/common/blocks.ts';
import { Failure } from '../../src/common/errors.ts';
import { findMachine } from '../../src/config/inventory.ts';
import type { StepRecord } from '../../src/runs/api/record.ts';
import type { Conclusion } from '../../src/runs/api/runbook.ts';
import { refillAll } from '../steps/disruption/out-of-service.ts';
import { observeReboot, planReboot, type Reboot, rebootSteps } from '../steps/reboot/host.ts';
import { nodeRebootPhase } from '../steps/reboot/node.ts';
import type { Runbook } from '../world.ts';

function conclude(machine: string, steps: StepRecord[]): Conclusion {
  const failing = steps.filter(({ id, status }) => status === 'warned' && /(^|\/)gate-/.test(id));
  const details = listed(
    'Still failing:',
    failing.map(({ note, title }) => note ?? title),
  );
  if (failing.some(({ id }) => /gate-(booted|node)$/.test(id)))
    throw new Failure(`${machine} has rebooted, and that did not make it well.`, { details });
  return {
    blocks: [`${machine} has rebooted, and is back in service.`, ...details],
    result: { rebooted: [machine] },
  };
}

export const nodeReboot: Runbook<{ machine: string }> = {
  name: 'node-reboot',
  version: 1,
  kind: 'change',
  input: z.object({ machine: z.string() }),
  title: ({ machine }) => `Reboot ${machine}`,

  async run(run, { machine }) {
    const { timeouts } = run.world.cluster(findMachine(run.world.config, machine).cluster).config;
    return conclude(machine, (await run.phase(nodeRebootPhase(machine, timeouts))).steps);
  },
};

export const hostReboot: Runbook<{ cluster: string; host: string }> = {
  name: 'host-reboot',
  version: 1,
  kind: 'change',
  input: z.object({ cluster: z.string(), host: z.string() }),
  title: ({ host }) => `Reboot ${host}`,

  async run(run, { cluster, host }) {
    const { steps } = await run.phase<Reboot>({
      id: 'reboot',
      observe: (context) => observeReboot(context, host),
      plan: planReboot,
      steps: (facts) => rebootSteps(facts, run.world.cluster(cluster).config.timeouts),
      recovery: refillAll,
    });
    return conclude(host, steps);
  },
};
