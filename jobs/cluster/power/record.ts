import type { Touch } from '../../../src/runs/api/index.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { PoweredMachine, ShutdownRecord, Stopping } from '../../../src/state/shutdowns.ts';
import { shutdownOf } from '../../../src/state/shutdowns.ts';
import type { Step } from '../../world.ts';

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
      await shutdownOf(world.config, cluster).write({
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
      const file = shutdownOf(world.config, cluster);
      await (earlier ? file.write(earlier) : file.remove());
      return done("Dropped the shutdown's record");
    },
  };
}

export function touchesAll({ cluster, machines }: { cluster: string; machines: PoweredMachine[] }): Touch[] {
  return [{ cluster }, ...machines.map(({ name }) => ({ machine: name }))];
}
