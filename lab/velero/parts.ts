import { pause } from '../../src/common/time.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { create } from '../cluster/objects.ts';
import { type Metadata, type Resource, resourceSchema } from '../cluster/resources.ts';
import { CLAIM_BYTES } from '../harvester/claims.ts';
import type { VirtApi } from '../harvester/virt-api.ts';

// What the simulated Velero's controllers share.

export const VELERO = '/apis/velero.io/v1/namespaces/velero';
const MOVERS = '/apis/velero.io/v2alpha1/namespaces/velero';

/** An object as it was backed up. */
export interface Item {
  /** `group/version/Kind`, as Velero's lists have it. */
  type: string;
  object: { metadata: Metadata } & Record<string, unknown>;
  /** Of a claim, if it was moved. */
  data?: string;
}

export interface Faults {
  /** VMs whose freeze outlasts its hook's time-out, so that the thaw is skipped. */
  slowToFreeze: Set<string>;
  /** VMs that the KubeVirt plugin rejects. They are listed, and not stored. */
  unsafeVms: Set<string>;
  /** Claims whose data doesn't arrive, either way. */
  failingTransfers: Set<string>;
  /** How long the guests stay frozen, and how long a volume's data takes. */
  snapshotMs: number;
  transferMs: number;
}

export interface Parts {
  api: KubeApi;
  virtApi: VirtApi;
  signal: AbortSignal;
  faults: Faults;
  /** By backup. */
  contents: Map<string, Item[]>;
  /** By `<target kind>/<name>`: the reports that a DownloadRequest leads to. */
  files: Map<string, unknown>;
}

export type Location = Resource<{ default?: boolean; accessMode?: string }, { phase?: string }>;

export async function locationNamed(api: KubeApi, name: string | undefined): Promise<Location | undefined> {
  const all = await api.list(
    `${VELERO}/backupstoragelocations`,
    resourceSchema<Location['spec'], Location['status']>(),
  );
  return all.find(({ metadata, spec }) => (name ? metadata.name === name : spec.default));
}

/** Velero leaves out every count that is zero. */
export const withoutZeroes = (counts: Record<string, number>): object =>
  Object.fromEntries(Object.entries(counts).filter(([, amount]) => amount > 0));

export function listByType(entries: [type: string, entry: string][]): Record<string, string[]> {
  const list: Record<string, string[]> = {};
  for (const [type, entry] of entries) list[type] = [...(list[type] ?? []), entry];
  return list;
}

export const resultsOf = (namespace: string, lines: string[]): object =>
  lines.length > 0 ? { namespaces: { [namespace]: lines } } : {};

const SLICES = 4;

/** Moves one claim's data. Returns why it failed, if it did. */
export async function transfer(
  { api, signal, faults }: Parts,
  of: 'backup' | 'restore',
  owner: string,
  namespace: string,
  claim: string,
): Promise<string | undefined> {
  const [kind, own] =
    of === 'backup'
      ? ['DataUpload', { snapshotType: 'CSI', sourcePVC: claim }]
      : ['DataDownload', { snapshotID: claim, targetVolume: { namespace, pv: '', pvc: claim } }];
  const [collection, name] = [`${MOVERS}/${kind.toLowerCase()}s`, `${owner}-${claim}`];
  await create(api, collection, {
    ...{ apiVersion: 'velero.io/v2alpha1', kind },
    metadata: { name, labels: { [`velero.io/${of}-name`]: owner.slice(0, 63) } },
    spec: { backupStorageLocation: 'default', operationTimeout: '10m0s', sourceNamespace: namespace, ...own },
  });
  const report = (status: object): Promise<void> => api.merge(`${collection}/${name}`, { status });
  for (let slice = 1; slice <= SLICES; slice += 1) {
    await report({
      phase: 'InProgress',
      progress: withoutZeroes({ totalBytes: CLAIM_BYTES, bytesDone: ((slice - 1) * CLAIM_BYTES) / SLICES }),
    });
    await pause(faults.transferMs / SLICES, signal);
    const isCancelled = (
      await api.get(`${collection}/${name}`, resourceSchema<{ cancel?: boolean }, object>())
    )?.spec.cancel;
    const message = isCancelled
      ? `${kind} is canceled`
      : faults.failingTransfers.has(claim)
        ? 'data path failed: no space left on device'
        : undefined;
    if (message)
      return await report({ phase: isCancelled ? 'Canceled' : 'Failed', message }).then(() => message);
  }
  await report({ phase: 'Completed', progress: { totalBytes: CLAIM_BYTES, bytesDone: CLAIM_BYTES } });
  return undefined;
}
