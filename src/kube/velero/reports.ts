import { randomBytes } from 'node:crypto';
import { get as getHttp, type IncomingMessage } from 'node:http';
import { get as getHttps } from 'node:https';
import { buffer } from 'node:stream/consumers';
import { gunzipSync } from 'node:zlib';
import { z } from 'zod';
import { Failure, messageOf } from '../../common/errors.ts';
import { SECOND, sleep, withTimeLimit } from '../../common/time.ts';
import type { KubeApi } from '../api.ts';
import { listOf } from '../objects.ts';
import type { Location } from './installation.ts';
import { createObject, pathOf, type VeleroName } from './objects.ts';

// What a backup holds, and what went wrong, are files in its bucket. Velero gives out their addresses on request.

const DOWNLOAD_WITHIN_MS = 10 * SECOND;
const MOST_BYTES = 64 * 2 ** 20;

const requestSchema = z.object({
  status: z.object({ downloadURL: z.url({ protocol: /^https?$/ }).optional() }).prefault({}),
});

async function addressOf(
  api: KubeApi,
  { namespace, name }: VeleroName,
  kind: string,
  signal: AbortSignal,
): Promise<string> {
  // Velero deletes the request when its address expires.
  const request = { namespace, name: `slipway-${randomBytes(8).toString('hex')}` };
  await createObject(api, 'DownloadRequest', request, { target: { kind, name } });
  for (;;) {
    const url = (await api.get(pathOf('DownloadRequest', request), requestSchema))?.status.downloadURL;
    if (url) return url;
    await sleep(100, signal);
  }
}

function download<T>(
  api: KubeApi,
  of: VeleroName,
  location: Location | undefined,
  kind: string,
  schema: z.ZodType<T>,
): Promise<T> {
  const caCert = location?.spec.objectStorage.caCert;
  return withTimeLimit(DOWNLOAD_WITHIN_MS, undefined, async (signal) => {
    const url = await addressOf(api, of, kind, signal);
    const options = { signal, ca: caCert && Buffer.from(caCert, 'base64') };
    const response = await new Promise<IncomingMessage>((resolve, reject) =>
      (url.startsWith('https:') ? getHttps : getHttp)(url, options, resolve).on('error', reject),
    );
    if (response.statusCode !== 200) throw new Failure(`the bucket answered ${response.statusCode}`);
    return schema.parse(
      JSON.parse(gunzipSync(await buffer(response), { maxOutputLength: MOST_BYTES }).toString()),
    );
  });
}

const messages = z
  .object({
    velero: listOf(z.string()),
    cluster: listOf(z.string()),
    namespaces: z.record(z.string(), z.array(z.string())).default({}),
  })
  .optional()
  .transform((all) =>
    all
      ? [...Object.values(all.namespaces).flat(), ...all.cluster, ...all.velero].map((line) => line.trim())
      : [],
  );
const resultsSchema = z.object({ errors: messages });

export interface Item {
  kind: string;
  namespace: string;
  name: string;
  /** In a restore: `created`, `updated`, `skipped` or `failed`. */
  action?: string;
}

/** It maps `group/version/Kind` to entries such as `shop/web` or `shop/web(skipped)`. */
const itemsSchema = z.record(z.string(), z.array(z.string())).transform((byKind) =>
  Object.entries(byKind).flatMap(([type, entries]) =>
    entries.map((entry): Item => {
      const [, namespace = '', name = '', action] = /^(?:(.*?)\/)?(.*?)(?:\((\w+)\))?$/.exec(entry) ?? [];
      return { kind: type.replace(/.*\//, ''), namespace, name, action };
    }),
  ),
);

const volumesSchema = listOf(
  z
    .object({
      pvcNamespace: z.string().default(''),
      pvcName: z.string().default(''),
      result: z.string().optional(),
      snapshotDataMovementInfo: z.object({ size: z.number().default(0) }).nullish(),
    })
    .transform(({ pvcNamespace, pvcName, result, snapshotDataMovementInfo }) => ({
      namespace: pvcNamespace,
      name: pvcName,
      hasData: result === 'succeeded',
      bytes: snapshotDataMovementInfo?.size,
    })),
);

export interface Report {
  items: Item[];
  errors: string[];
}

export interface BackupReport extends Report {
  volumes: z.output<typeof volumesSchema>;
}

/** The bucket may be out of Slipway's reach, while Velero reaches it well. */
export type Unread = { unread: string };
const unread = (error: unknown): Unread => ({ unread: messageOf(error) });

/** Velero lists an item before its plugins run, and keeps it listed when one rejects it and nothing is stored. */
function isRejectedVm({ kind, namespace, name }: Item, errors: string[]): boolean {
  const ofPlugin = `(groupResource=virtualmachines.kubevirt.io, namespace=${namespace}, name=${name})`;
  const ofVelero = `resource: /virtualmachines name: /${name} `;
  return (
    kind === 'VirtualMachine' &&
    errors.some((error) => error.includes(ofPlugin) || error.replace('.kubevirt.io', '').startsWith(ofVelero))
  );
}

export function readBackupReport(
  api: KubeApi,
  backup: VeleroName,
  location?: Location,
): Promise<BackupReport | Unread> {
  return Promise.all([
    download(api, backup, location, 'BackupResourceList', itemsSchema),
    download(api, backup, location, 'BackupResults', resultsSchema),
    download(api, backup, location, 'BackupVolumeInfos', volumesSchema),
  ]).then(
    ([items, { errors }, volumes]) => ({
      items: items.filter((item) => !isRejectedVm(item, errors)),
      errors,
      volumes,
    }),
    unread,
  );
}

export function readRestoreReport(
  api: KubeApi,
  restore: VeleroName,
  location?: Location,
): Promise<Report | Unread> {
  return Promise.all([
    download(api, restore, location, 'RestoreResourceList', itemsSchema),
    download(api, restore, location, 'RestoreResults', resultsSchema),
  ]).then(([items, { errors }]) => ({ items, errors }), unread);
}

export const itemsOfKind = ({ items }: Report, kind: string, namespace?: string): Item[] =>
  items.filter((item) => item.kind === kind && (namespace === undefined || item.namespace === namespace));

export const hasDataOf = ({ volumes }: BackupReport, namespace: string, claim: string): boolean =>
  volumes.some((volume) => volume.namespace === namespace && volume.name === claim && volume.hasData);

/** The claims that it holds without their data. */
export const emptyClaimsIn = (report: BackupReport): Item[] =>
  itemsOfKind(report, 'PersistentVolumeClaim').filter(
    ({ namespace, name }) => !hasDataOf(report, namespace, name),
  );
