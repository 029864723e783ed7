import { z } from 'zod';
import { scaledSchema } from './pauses.ts';
import type { StateFolder } from './state-file.ts';
import { StateFile } from './state-file.ts';

const machineSchema = z.object({
  name: z.string(),
  role: z.enum(['server', 'agent', 'none']),
  node: z.string(),
  /** The machine itself, unless it is a guest. */
  host: z.string(),
  isGuest: z.boolean(),
  /** Of the boot that the shutdown ended. */
  bootId: z.string().optional(),
});
export type PoweredMachine = z.output<typeof machineSchema>;

const named = z.object({ namespace: z.string(), name: z.string(), uid: z.string() });

const workloadsSchema = z.object({
  vms: z.array(named),
  addons: z.array(named),
  rancher: z
    .object({ scaleAvailable: z.string().optional(), server: scaledSchema.optional(), agent: scaledSchema })
    .optional(),
});
/** What runs on the cluster, and is stopped before its machines. */
export type StoppedWorkloads = z.output<typeof workloadsSchema>;

export const NO_WORKLOADS: StoppedWorkloads = { vms: [], addons: [] };

const shutdownSchema = z.object({
  at: z.string(),
  by: z.string(),
  /** In the order in which they go off. */
  machines: z.array(machineSchema),
  /** The key has kept its name from the first release. */
  tenants: workloadsSchema,
});
export type ShutdownRecord = z.output<typeof shutdownSchema>;
export type Stopping = Pick<ShutdownRecord, 'machines' | 'tenants'>;

/** Exists from `/cluster shutdown` until `/cluster start` has restored everything in it. */
export function shutdownOf(folder: StateFolder, cluster: string): StateFile<ShutdownRecord> {
  return new StateFile(folder, `shutdown/${cluster}`, shutdownSchema);
}
