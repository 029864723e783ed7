import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { listOf, metadata } from '../objects.ts';

export const VELERO = '/apis/velero.io/v1';
const MOVERS = '/apis/velero.io/v2alpha1';
/** On a Backup of one VM: its name. */
export const VM_ANNOTATION = 'slipway/vm';
/** On a Backup that Slipway found to lack a VM or a volume's data. Velero may still call it Completed. */
export const INCOMPLETE_ANNOTATION = 'slipway/incomplete';
export const SCHEDULE_LABEL = 'velero.io/schedule-name';

/** Velero leaves out a count that is zero. */
const zero = z.number().default(0);

const outcome = z.object({
  phase: z.string().default('New'),
  errors: zero,
  warnings: zero,
  validationErrors: listOf(z.string()),
  failureReason: z.string().optional(),
  startTimestamp: z.string().nullish(),
});

export const backupSchema = z.object({
  metadata,
  spec: z
    .object({ includedNamespaces: listOf(z.string()), storageLocation: z.string().optional() })
    .prefault({ includedNamespaces: [] }),
  status: outcome
    .extend({
      expiration: z.string().nullish(),
      progress: z.object({ totalItems: zero, itemsBackedUp: zero }).nullish(),
      hookStatus: z.object({ hooksAttempted: zero, hooksFailed: zero }).nullish(),
    })
    .prefault({ validationErrors: [] }),
});
export type Backup = z.output<typeof backupSchema>;

const restoreSchema = z.object({
  metadata,
  spec: z.object({ backupName: z.string().default('') }),
  status: outcome.prefault({ validationErrors: [] }),
});
export type Restore = z.output<typeof restoreSchema>;

export const scheduleSchema = z.object({
  metadata,
  spec: z.object({
    schedule: z.string(),
    paused: z.boolean().default(false),
    template: z.object({ includedNamespaces: listOf(z.string()) }),
  }),
  status: z
    .object({
      phase: z.string().default('New'),
      lastBackup: z.string().nullish(),
      lastSkipped: z.string().nullish(),
      validationErrors: listOf(z.string()),
    })
    .prefault({ validationErrors: [] }),
});
export type Schedule = z.output<typeof scheduleSchema>;

const transferSchema = z.object({
  metadata,
  spec: z.object({
    cancel: z.boolean().default(false),
    sourcePVC: z.string().optional(),
    targetVolume: z.object({ pvc: z.string() }).optional(),
  }),
  status: z
    .object({
      phase: z.string().default('New'),
      message: z.string().optional(),
      progress: z.object({ bytesDone: zero, totalBytes: zero }).prefault({}),
    })
    .prefault({}),
});
/** A DataUpload or a DataDownload: one volume's data on its way. */
export type Transfer = z.output<typeof transferSchema>;

const deletionSchema = z.object({
  metadata,
  status: z.object({ phase: z.string().default('New'), errors: listOf(z.string()) }).prefault({ errors: [] }),
});

/** `namespace` is Velero's own. */
export interface VeleroName {
  namespace: string;
  name: string;
}

type Kind = 'Backup' | 'Restore' | 'DeleteBackupRequest' | 'DownloadRequest';

const collectionOf = (kind: Kind, namespace: string): string =>
  `${VELERO}/namespaces/${namespace}/${kind.toLowerCase()}s`;
export const pathOf = (kind: Kind, { namespace, name }: VeleroName): string =>
  `${collectionOf(kind, namespace)}/${name}`;

export function createObject(
  api: KubeApi,
  kind: Kind,
  { namespace, ...own }: VeleroName & { labels?: object; annotations?: object },
  spec: object,
): Promise<void> {
  return api.create(
    collectionOf(kind, namespace),
    { apiVersion: 'velero.io/v1', kind, metadata: own, spec },
    { changesNothing: kind === 'DownloadRequest' },
  );
}

/** Nothing if the cluster has no Velero. */
export const listBackups = (api: KubeApi, labelSelector = ''): Promise<Backup[] | undefined> =>
  api.listIfServed(`${VELERO}/backups`, backupSchema, { query: { labelSelector } });
export const listSchedules = async (api: KubeApi): Promise<Schedule[]> =>
  (await api.listIfServed(`${VELERO}/schedules`, scheduleSchema)) ?? [];
export const listRestores = (api: KubeApi): Promise<Restore[]> =>
  api.list(`${VELERO}/restores`, restoreSchema);

export const getBackup = (api: KubeApi, name: VeleroName): Promise<Backup | undefined> =>
  api.get(pathOf('Backup', name), backupSchema);
export const getRestore = (api: KubeApi, name: VeleroName): Promise<Restore | undefined> =>
  api.get(pathOf('Restore', name), restoreSchema);
export const getDeletion = (
  api: KubeApi,
  name: VeleroName,
): Promise<z.output<typeof deletionSchema> | undefined> =>
  api.get(pathOf('DeleteBackupRequest', name), deletionSchema);

/** Of a backup or a restore whose name fits a label. */
export async function listTransfers(
  api: KubeApi,
  of: 'backup' | 'restore',
  { namespace, name }: VeleroName,
): Promise<Transfer[]> {
  const path = `${MOVERS}/namespaces/${namespace}/${of === 'backup' ? 'datauploads' : 'datadownloads'}`;
  return (
    (await api.listIfServed(path, transferSchema, {
      query: { labelSelector: `velero.io/${of}-name=${name}` },
    })) ?? []
  );
}

export const cancelUpload = (api: KubeApi, { metadata: { namespace, name } }: Transfer): Promise<void> =>
  api.merge(`${MOVERS}/namespaces/${namespace}/datauploads/${name}`, { spec: { cancel: true } });

type Phased = { status: { phase: string } };

export const hasEnded = ({ status }: Phased): boolean =>
  ['Completed', 'PartiallyFailed', 'Failed', 'FailedValidation', 'Canceled', 'Deleting'].includes(
    status.phase,
  );

/** Its hooks have not all run yet. */
export const isSnapshotting = ({ status }: Backup): boolean =>
  ['New', 'Queued', 'ReadyToStart', 'InProgress'].includes(status.phase);

/** A backup that was synced from the bucket is older than its object. */
export const startOf = ({ metadata, status }: Backup): number =>
  Date.parse(status.startTimestamp ?? metadata.creationTimestamp ?? '');

/** Nothing if it covers all, or goes by a pattern. */
export const namespacesOf = ({
  includedNamespaces,
}: {
  includedNamespaces: string[];
}): string[] | undefined =>
  includedNamespaces.length === 0 || includedNamespaces.some((name) => /[*?[]/.test(name))
    ? undefined
    : includedNamespaces;

export const whyFailed = ({ status }: Backup | Restore): string | undefined =>
  status.validationErrors[0] ?? status.failureReason;
