import { z } from 'zod';
import { findMachine } from '../../src/config/inventory.ts';
import { concludeReboot } from '../steps/reboot/conclusion.ts';
import { nodeRebootPhase, partsOf } from '../steps/reboot/node.ts';
import type { Runbook } from '../world.ts';

export const nodeReboot: Runbook<{ machine: string }> = {
  name: 'node-reboot',
  version: 2,
  kind: 'change',
  input: z.object({ machine: z.string() }),
  title: ({ machine }) => `Reboot ${machine}`,

  async run(run, { machine }) {
    const { timeouts } = run.world.cluster(findMachine(run.world.config, machine).cluster).config;
    const { facts, steps } = await run.phase(nodeRebootPhase(machine, timeouts));
    return concludeReboot(machine, partsOf(facts), steps);
  },
};
