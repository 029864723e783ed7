import { z } from 'zod';
import { StateFile, type StateFolder } from './state-file.ts';

const deployment = z.object({ runner: z.string(), commit: z.string().optional(), at: z.number().optional() });
export type Deployment = z.output<typeof deployment>;

const deployments = z.object({
  /** Newest first. */
  runners: z.array(deployment),
  /** The run of `/guest stop` whose cordon the next start lifts. */
  stoppedBy: z.string().optional(),
  stoppedAt: z.number().optional(),
});

export function deploymentsOf(folder: StateFolder, guest: string): StateFile<z.output<typeof deployments>> {
  return new StateFile(folder, `deployed/${guest}`, deployments);
}
