import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { gzipSync } from 'node:zlib';
import { CronExpressionParser } from 'cron-parser';
import { pause, SECOND } from '../../src/common/time.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { CSI_DRIVER } from '../cluster/kubelets.ts';
import { create, onEachNew, oneContainer, timestamp } from '../cluster/objects.ts';
import { type Resource, resourceSchema } from '../cluster/resources.ts';
import { defineResources } from '../harvester/definitions.ts';
import { VELERO_KINDS } from '../harvester/schemas.ts';
import type { VirtApi } from '../harvester/virt-api.ts';
import { send, urlOf } from '../http.ts';
import { type Backup, runBackup } from './backups.ts';
import { type Faults, locationNamed, type Parts, VELERO } from './parts.ts';
import { type Restore, runRestore } from './restores.ts';

const APPS = '/apis/apps/v1/namespaces/velero';
const typed = (kind: string): object => ({ apiVersion: 'velero.io/v1', kind });

type Schedule = Resource<
  { schedule: string; template: object; paused?: boolean },
  { phase?: string; lastBackup?: string }
>;

/** Velero 1.16 with the KubeVirt plugin 0.8, and its bucket. It works only while its Deployment has a Ready pod. */
export class SimulatedVelero {
  readonly faults: Faults = {
    slowToFreeze: new Set(),
    unsafeVms: new Set(),
    failingTransfers: new Set(),
    snapshotMs: 300,
    transferMs: 800,
  };
  /** As for a store that only the cluster can reach. */
  isBucketOutOfReach = false;
  readonly #parts: Parts;
  readonly #bucket = createServer((request, response) => {
    const file = this.#parts.files.get(urlOf(request).pathname.slice(1));
    if (this.isBucketOutOfReach) request.socket.destroy();
    else
      send(
        response,
        file === undefined ? { status: 404 } : { status: 200, body: gzipSync(JSON.stringify(file)) },
      );
  });

  constructor(
    private readonly api: KubeApi,
    virtApi: VirtApi,
    private readonly signal: AbortSignal,
  ) {
    this.#parts = { api, virtApi, signal, faults: this.faults, contents: new Map(), files: new Map() };
  }

  /** By name, the backups whose data is in the bucket. */
  get stored(): string[] {
    return [...this.#parts.contents.keys()];
  }

  async install(): Promise<void> {
    const { api, signal } = this;
    await defineResources(api, VELERO_KINDS, signal);
    await once(this.#bucket.listen(0, '127.0.0.1'), 'listening');
    await this.#deploy();
    const handle = <Spec, Status extends { phase?: string }>(
      plural: string,
      work: (object: Resource<Spec, Status>) => Promise<void>,
    ): void =>
      onEachNew<Spec, Status>(api, `${VELERO}/${plural}`, signal, (object) =>
        this.#untilRunning().then(() => work(object)),
      );
    handle('backups', (backup: Backup) =>
      backup.status.phase ? Promise.resolve() : runBackup(this.#parts, backup),
    );
    handle('restores', (restore: Restore) => runRestore(this.#parts, restore));
    handle('schedules', (schedule: Schedule) => this.#keepTo(schedule));
    handle<{ backupName: string }, object>('deletebackuprequests', ({ metadata, spec }) =>
      this.#delete(metadata.name, spec.backupName),
    );
    handle<{ target: { kind: string; name: string } }, object>(
      'downloadrequests',
      ({ metadata, spec: { target } }) => {
        const downloadURL = `http://127.0.0.1:${(this.#bucket.address() as AddressInfo).port}/${target.kind}/${target.name}`;
        return api.merge(`${VELERO}/downloadrequests/${metadata.name}`, {
          status: { phase: 'Processed', downloadURL },
        });
      },
    );
  }

  close(): void {
    this.#bucket.close().closeAllConnections();
  }

  async #deploy(): Promise<void> {
    const { api } = this;
    const labels = { deploy: 'velero' };
    const spec = {
      initContainers: [{ name: 'kubevirt-velero-plugin', image: 'kubevirt/kubevirt-velero-plugin:v0.8.0' }],
      containers: [
        { name: 'velero', image: 'velero/velero:v1.16.0', args: ['server', '--features=EnableCSI'] },
      ],
    };
    await create(api, '/api/v1/namespaces', { metadata: { name: 'velero' } });
    await create(api, `${APPS}/deployments`, {
      metadata: { name: 'velero' },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    });
    await create(api, `${APPS}/daemonsets`, {
      metadata: { name: 'node-agent' },
      spec: { ...oneContainer('node-agent', 1), replicas: undefined },
    });
    await create(api, `${VELERO}/backupstoragelocations`, {
      ...typed('BackupStorageLocation'),
      metadata: { name: 'default' },
      spec: { provider: 'aws', default: true, objectStorage: { bucket: 'lab-backups' } },
      status: { phase: 'Available' },
    });
    for (const [name, parameters] of Object.entries({ longhorn: {}, 'longhorn-snapshot': { type: 'snap' } }))
      await create(api, '/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses', {
        ...{
          apiVersion: 'snapshot.storage.k8s.io/v1',
          kind: 'VolumeSnapshotClass',
          driver: CSI_DRIVER,
          deletionPolicy: 'Delete',
          parameters,
        },
        metadata: {
          name,
          labels: 'type' in parameters ? { 'velero.io/csi-volumesnapshot-class': 'true' } : {},
        },
      });
  }

  async #untilRunning(): Promise<void> {
    const schema = resourceSchema<object, { readyReplicas?: number }>();
    while (
      !(await this.api.get(`${APPS}/deployments/velero`, schema).catch(() => undefined))?.status.readyReplicas
    ) {
      this.signal.throwIfAborted();
      await pause(SECOND / 2, this.signal);
    }
  }

  /** A request that succeeds goes with its backup. */
  async #delete(request: string, name: string): Promise<void> {
    const { api } = this;
    const [path, own] = [`${VELERO}/backups/${name}`, `${VELERO}/deletebackuprequests/${request}`];
    const backup = await api.get(path, resourceSchema<Backup['spec'], Backup['status']>());
    const error = !backup
      ? 'backup not found'
      : backup.status.phase === 'InProgress'
        ? 'backup is still in progress'
        : (await locationNamed(api, backup.spec.storageLocation))?.spec.accessMode === 'ReadOnly' &&
          'the backup storage location is in read-only mode';
    if (error) return await api.merge(own, { status: { phase: 'Processed', errors: [error] } });
    await api.merge(own, { status: { phase: 'InProgress' } });
    await api.merge(path, { status: { phase: 'Deleting' } });
    await pause(this.faults.snapshotMs, this.signal);
    this.#parts.contents.delete(name);
    for (const { metadata, spec } of await api.list(
      `${VELERO}/restores`,
      resourceSchema<Restore['spec'], object>(),
    ))
      if (spec.backupName === name) await api.send('DELETE', `${VELERO}/restores/${metadata.name}`);
    for (const gone of [path, own]) await api.send('DELETE', gone);
  }

  async #keepTo({ metadata: { name, uid } }: Schedule): Promise<void> {
    const { api, signal } = this;
    const path = `${VELERO}/schedules/${name}`;
    for (; !signal.aborted; await pause(SECOND, signal)) {
      await this.#untilRunning();
      const now = await api.get(path, resourceSchema<Schedule['spec'], Schedule['status']>());
      if (now?.metadata.uid !== uid) return;
      const currentDate = now.status.lastBackup ?? now.metadata.creationTimestamp;
      if (now.spec.schedule.split(' ').length !== 5 && !now.spec.schedule.startsWith('@'))
        return await api.merge(path, {
          status: {
            phase: 'FailedValidation',
            validationErrors: ['invalid schedule: expected exactly 5 fields'],
          },
        });
      if (!now.status.phase) await api.merge(path, { status: { phase: 'Enabled' } });
      if (
        now.spec.paused ||
        CronExpressionParser.parse(now.spec.schedule, { currentDate, tz: 'UTC' }).next().getTime() >
          Date.now()
      )
        continue;
      const metadata = {
        name: `${name}-${timestamp().replace(/\D/g, '')}`,
        labels: { 'velero.io/schedule-name': name },
      };
      await create(api, `${VELERO}/backups`, { ...typed('Backup'), metadata, spec: now.spec.template });
      await api.merge(path, { status: { lastBackup: timestamp() } });
    }
  }
}
