import { isFinished } from '../drain/filters.ts';
import type { Container, Pod } from '../objects.ts';

/** Amounts by resource name: cores, bytes, or a count of devices. */
export type Resources = Record<string, number>;

const SUFFIXES: Record<string, number> = {
  n: 1e-9,
  u: 1e-6,
  m: 1e-3,
  k: 1e3,
  M: 1e6,
  G: 1e9,
  T: 1e12,
  P: 1e15,
  E: 1e18,
  Ki: 2 ** 10,
  Mi: 2 ** 20,
  Gi: 2 ** 30,
  Ti: 2 ** 40,
  Pi: 2 ** 50,
  Ei: 2 ** 60,
};

export function quantity(text = '0'): number {
  const [, amount, suffix = ''] = /^(.*?)([a-zA-Z]*)$/.exec(text) ?? [];
  return Number(amount) * (SUFFIXES[suffix] ?? 1);
}

export function resourcesIn(quantities: Record<string, string>): Resources {
  return Object.fromEntries(Object.entries(quantities).map(([name, text]) => [name, quantity(text)]));
}

function combine(all: Resources[], how: (a: number, b: number) => number): Resources {
  const result: Resources = {};
  for (const [name, amount] of all.flatMap(Object.entries)) result[name] = how(result[name] ?? 0, amount);
  return result;
}

export const sumOf = (all: Resources[]): Resources => combine(all, (a, b) => a + b);
const maxOf = (all: Resources[]): Resources => combine(all, Math.max);

/** What the scheduler sets aside for a pod, with the one pod slot that it takes. */
export function requestsOf({ spec, status }: Pod): Resources {
  // While a container is being resized, the greater of its old and new size counts.
  const of = ({ name, resources }: Container): Resources => {
    const seen = [...status.containerStatuses, ...status.initContainerStatuses].find(
      (one) => one.name === name,
    );
    return maxOf(
      [resources.requests, seen?.resources.requests ?? {}, seen?.allocatedResources ?? {}].map(resourcesIn),
    );
  };
  const sidecarsIn = (containers: Container[]): Resources[] =>
    containers.filter(({ restartPolicy }) => restartPolicy === 'Always').map(of);
  // An init container runs beside the sidecars that come before it.
  const starting = spec.initContainers.map((init, index) =>
    sumOf([of(init), ...sidecarsIn(spec.initContainers.slice(0, index))]),
  );
  const running = sumOf([...spec.containers.map(of), ...sidecarsIn(spec.initContainers)]);
  return sumOf([
    { ...maxOf([running, ...starting]), ...resourcesIn(spec.resources.requests) },
    resourcesIn(spec.overhead),
    { pods: 1 },
  ]);
}

/** What is requested on each node. A finished pod holds nothing. */
export function requestsByNode(pods: readonly Pod[]): Map<string, Resources> {
  const byNode = new Map<string, Resources>();
  for (const pod of pods.filter((one) => !isFinished(one))) {
    const node = pod.spec.nodeName ?? '';
    byNode.set(node, sumOf([byNode.get(node) ?? {}, requestsOf(pod)]));
  }
  return byNode;
}
