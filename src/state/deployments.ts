import { z } from 'zod';
import { StateFile, type StateFolder } from './state-file.ts';

const deployment = z.object({
  runner: z.string(),
  commit: z.string().optional(),
  subject: z.string().optional(),
  at: z.number().optional(),
});
export type Deployment = z.output<typeof deployment>;

const deployments = z.object({
  /** Newest first. */
  runners: z.array(deployment),
  /** A runner that a deploy is booting or has left unproven, and the one that it replaced. */
  unproven: z.object({ runner: z.string(), replaces: z.string() }).optional(),
  /** The run of `/guest stop` whose cordon the next start lifts. */
  stoppedBy: z.string().optional(),
  stoppedAt: z.number().optional(),
  /** Who typed it. */
  stopper: z.string().optional(),
  /** Runners that have failed a gate, and not passed since. Newest first. */
  failed: z.array(z.object({ runner: z.string(), at: z.number(), reason: z.string() })).optional(),
});
export type Deployments = z.output<typeof deployments>;

/** A guest's runners, or the systems that a host was switched to. */
export function deploymentsOf(folder: StateFolder, guest: string): StateFile<Deployments> {
  return new StateFile(folder, `deployed/${guest}`, deployments);
}
