import { z } from 'zod';
import { HOUR } from '../../common/time.ts';
import type { KubeApi } from '../api.ts';
import { listOf, metadata } from '../objects.ts';

// kured's lock is an annotation on a DaemonSet. It reboots no node while another holds that.

const words = listOf(z.string());
const container = z.object({
  image: z.string().default(''),
  command: words,
  args: words,
  env: listOf(z.object({ name: z.string(), value: z.string().optional() })),
});
const daemonSet = z.object({
  metadata,
  spec: z.object({ template: z.object({ spec: z.object({ containers: z.array(container) }) }) }),
});

const holder = z.object({ nodeID: z.string(), created: z.string().optional(), TTL: z.number().default(0) });

export interface KuredLock {
  path: string;
  annotation: string;
  slots: number;
  resourceVersion?: string;
  value?: string;
}

/** Long enough for a run that waits for a person, and short enough that a lost run doesn't end all reboots. */
const HELD_FOR_MS = 24 * HOUR;
const NANOSECONDS_PER_MS = 1e6;

/** A flag beats its variable. */
export function settingOf(
  { command, args, env }: z.output<typeof container>,
  flag: string,
): string | undefined {
  const variable = `KURED_${flag.toUpperCase().replaceAll('-', '_')}`;
  const given = [...[...command, ...args].join(' ').matchAll(new RegExp(`--${flag}[= ](\\S+)`, 'g'))];
  return given.at(-1)?.[1] ?? env.find(({ name }) => name === variable)?.value;
}

export async function findKuredLocks(api: KubeApi): Promise<KuredLock[]> {
  const all = await api.list('/apis/apps/v1/daemonsets', daemonSet);
  const locks = all
    .flatMap(({ spec }) => spec.template.spec.containers)
    .filter(({ image }) => /(^|\/)kured(:|@|$)/.test(image))
    .flatMap((kured): KuredLock[] => {
      const [namespace, name] = [
        settingOf(kured, 'ds-namespace') ?? 'kube-system',
        settingOf(kured, 'ds-name') ?? 'kured',
      ];
      const annotation = settingOf(kured, 'lock-annotation') ?? 'weave.works/kured-node-lock';
      const found = all.find(
        ({ metadata }) => metadata.namespace === namespace && metadata.name === name,
      )?.metadata;
      if (!found) return [];
      const path = `/apis/apps/v1/namespaces/${namespace}/daemonsets/${name}`;
      const slots = Number(settingOf(kured, 'concurrency')) || 1;
      return [
        {
          path,
          annotation,
          slots,
          resourceVersion: found.resourceVersion,
          value: found.annotations[annotation],
        },
      ];
    });
  return [...new Map(locks.map((lock) => [lock.path + lock.annotation, lock])).values()];
}

/** Without those that have expired. kured takes no lock that it can't read, so nor does Slipway. */
export function holdersOf({ value }: Pick<KuredLock, 'value'>, now: number): string[] {
  if (value === undefined) return [];
  try {
    const stored = JSON.parse(value);
    const holders =
      'nodeID' in stored ? [holder.parse(stored)] : z.object({ locks: listOf(holder) }).parse(stored).locks;
    return holders
      .filter(({ created = '', TTL }) => !(TTL > 0 && now - Date.parse(created) >= TTL / NANOSECONDS_PER_MS))
      .map(({ nodeID }) => nodeID);
  } catch {
    return ['a holder that is unreadable'];
  }
}

/** Fails with 409 if the DaemonSet has changed since it was read. It changes nothing that runs. */
function write(
  api: KubeApi,
  { path, annotation, resourceVersion }: KuredLock,
  value: object | null,
): Promise<void> {
  const annotations = { [annotation]: value && JSON.stringify(value) };
  return api.merge(path, { metadata: { resourceVersion, annotations } }, { changesNothing: true });
}

/** Takes every slot. */
export function takeKuredLock(api: KubeApi, lock: KuredLock, nodeID: string): Promise<void> {
  const own = {
    nodeID,
    metadata: { unschedulable: false },
    created: new Date().toISOString(),
    TTL: HELD_FOR_MS * NANOSECONDS_PER_MS,
  };
  return write(
    api,
    lock,
    lock.slots > 1 ? { maxOwners: lock.slots, locks: Array(lock.slots).fill(own) } : own,
  );
}

export const releaseKuredLock = (api: KubeApi, lock: KuredLock): Promise<void> => write(api, lock, null);
