import { allMachines, findPhysical } from '../config/inventory.ts';
import { powerOnOf } from '../config/lifecycle.ts';
import type { Config } from '../config/schema.ts';

/**
 * Something that a run changes. A guest counts for its own cluster. A physical machine counts for every cluster that
 * has a guest or a Node on it. An `object`, such as one VM, is locked alone.
 */
export type Touch =
  { cluster: string; namespace?: string } | { cluster: string; object: string } | { machine: string };

/** What follows from a run's touches. */
export interface Scope {
  /** Whose roles, two-person rule, read-only setting and freeze apply. */
  clusters: string[];
  /** Where it may run a change. */
  machines: string[];
  locks: string[];
}

const KINDS = ['clusters', 'machines', 'locks'] as const;

export function joinScopes(...scopes: Partial<Scope>[]): Scope {
  const all = (kind: keyof Scope): string[] =>
    [...new Set(scopes.flatMap((scope) => scope[kind] ?? []))].sort();
  return { clusters: all('clusters'), machines: all('machines'), locks: all('locks') };
}

export function isWithin(inner: Scope, outer: Scope): boolean {
  return KINDS.every((kind) => inner[kind].every((name) => outer[kind].includes(name)));
}

function scopeOfMachine(config: Config, name: string): Scope {
  const guest = allMachines(config).find((machine) => machine.isGuest && machine.name === name);
  const host = guest?.host ?? name;
  const affected = guest ? [guest] : findPhysical(config, name).machines;
  const clusters = affected.map(({ cluster }) => cluster);
  const powerOnRelay = powerOnOf(config, host)?.on;
  return {
    clusters,
    machines: [host, ...affected.map((machine) => machine.name), ...(powerOnRelay ? [powerOnRelay] : [])],
    locks: [...clusters.map((cluster) => `cluster:${cluster}`), `host:${host}`],
  };
}

export function scopeOf(config: Config, touches: Touch[]): Scope {
  return joinScopes(
    ...touches.map((touch) => {
      if ('machine' in touch) return scopeOfMachine(config, touch.machine);
      if ('object' in touch)
        return { clusters: [touch.cluster], locks: [`object:${touch.cluster}/${touch.object}`] };
      const { cluster, namespace } = touch;
      // A namespace has a lock of its own: pausing a workload is how a drain that holds the cluster's gets unstuck.
      return {
        clusters: [cluster],
        locks: [namespace ? `namespace:${cluster}/${namespace}` : `cluster:${cluster}`],
      };
    }),
  );
}
