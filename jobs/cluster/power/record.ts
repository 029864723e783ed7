import { join } from 'node:path';
import { z } from 'zod';
import { done } from '../../../src/runs/api/runbook.ts';
import { StateFile } from '../../../src/state/state-file.ts';
import { scaledSchema } from '../../workload/selection.ts';
import { clusterLock, hostLock, type Step, type World } from '../../world.ts';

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
  tenants: workloadsSchema,
});
export type ShutdownRecord = z.output<typeof shutdownSchema>;
export type Stopping = Pick<ShutdownRecord, 'machines' | 'tenants'>;

export function shutdownOf({ config }: Pick<World, 'config'>, cluster: string): StateFile<ShutdownRecord> {
  return new StateFile(join(config.stateDir, 'shutdown', `${cluster}.json`), shutdownSchema);
}

/** A shutdown that follows an unfinished one finds less running, and must not forget the rest. */
export function addedTo(earlier: Stopping | undefined, now: Stopping): Stopping {
  if (!earlier) return now;
  const both = <T>(old: T[], fresh: T[], keyOf: (item: T) => string): T[] => [
    ...old.filter((item) => !fresh.some((other) => keyOf(other) === keyOf(item))),
    ...fresh,
  ];
  return {
    machines: both(earlier.machines, now.machines, ({ name }) => name),
    tenants: {
      vms: both(earlier.tenants.vms, now.tenants.vms, ({ uid }) => uid),
      addons: both(earlier.tenants.addons, now.tenants.addons, ({ uid }) => uid),
      rancher: earlier.tenants.rancher ?? now.tenants.rancher,
    },
  };
}

export function recordShutdown(cluster: string, stopping: Stopping): Step {
  return {
    id: 'record',
    title: 'Record what will be stopped',
    effect: 'reversible',
    async act({ world, requester }) {
      await shutdownOf(world, cluster).write({
        ...stopping,
        at: new Date().toISOString(),
        by: requester.name,
      });
      return done('Recorded what will be stopped, for /cluster start');
    },
  };
}

/** Back to `earlier`, if there is one. */
export function dropRecord(cluster: string, earlier?: ShutdownRecord): Step {
  return {
    id: 'drop-record',
    title: "Drop the shutdown's record",
    effect: 'reversible',
    async act({ world }) {
      const file = shutdownOf(world, cluster);
      await (earlier ? file.write(earlier) : file.remove());
      return done("Dropped the shutdown's record");
    },
  };
}

export function locksOver(cluster: string, machines: PoweredMachine[]): string[] {
  return [clusterLock(cluster), ...[...new Set(machines.map(({ host }) => host))].sort().map(hostLock)];
}
