import type { KubeApi } from './api.ts';
import { crashedContainer } from './diagnosis.ts';
import type { Pod } from './objects.ts';

export interface LogSource {
  container: string;
  /** The run before the one that is going now. */
  isPrevious: boolean;
  hasCrashed: boolean;
}

const MOST_BYTES = 4 * 1024 * 1024;

export const containersOf = ({ spec }: Pod): string[] =>
  [...spec.containers, ...spec.initContainers].map(({ name }) => name);

/** The crashed container's last run if there is one, and otherwise the container that kubectl would take. */
export function chooseLog(pod: Pod, now: number, named?: string): LogSource {
  const only = (statuses: Pod['status']['containerStatuses']): Pod['status']['containerStatuses'] =>
    statuses.filter(({ name }) => name === (named ?? name));
  const { containerStatuses, initContainerStatuses } = pod.status;
  const status = {
    ...pod.status,
    containerStatuses: only(containerStatuses),
    initContainerStatuses: only(initContainerStatuses),
  };
  const crashed = crashedContainer({ ...pod, status }, now);
  if (crashed) return { container: crashed.name, isPrevious: !crashed.state.terminated, hasCrashed: true };
  const preferred = pod.metadata.annotations['kubectl.kubernetes.io/default-container'];
  const [first = ''] = containersOf(pod);
  return {
    container: named ?? containersOf(pod).find((name) => name === preferred) ?? first,
    isPrevious: false,
    hasCrashed: false,
  };
}

export function readPodLog(
  api: KubeApi,
  { metadata }: Pod,
  { container, isPrevious }: LogSource,
  lines: number,
): Promise<string> {
  return api.send('GET', `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}/log`, {
    query: {
      container,
      previous: String(isPrevious),
      tailLines: String(lines),
      limitBytes: String(MOST_BYTES),
    },
  });
}
