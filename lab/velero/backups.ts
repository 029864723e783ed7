import { z } from 'zod';
import { HOUR, pause } from '../../src/common/time.ts';
import { timestamp } from '../cluster/objects.ts';
import { objectMeta, type Resource } from '../cluster/resources.ts';
import { CLAIM_BYTES, claimSchema, dataOf } from '../harvester/claims.ts';
import { claimNamesOf, vmSchema } from '../harvester/kubevirt-api.ts';
import { keyOf } from '../harvester/names.ts';
import {
  type Item,
  listByType,
  locationNamed,
  type Parts,
  resultsOf,
  transfer,
  VELERO,
  withoutZeroes,
} from './parts.ts';

type Selector = { matchLabels?: Record<string, string> };
export type Backup = Resource<
  {
    includedNamespaces?: string[];
    storageLocation?: string;
    snapshotMoveData?: boolean;
    labelSelector?: Selector;
    orLabelSelectors?: Selector[];
  },
  { phase?: string }
>;

export const [VM, CLAIM, POD, INSTANCE] = [
  'kubevirt.io/v1/VirtualMachine',
  'v1/PersistentVolumeClaim',
  'v1/Pod',
  'kubevirt.io/v1/VirtualMachineInstance',
];
/** The kinds that the lab backs up, in the order of a restore. */
const TYPES = ['v1/Secret', 'v1/ConfigMap', CLAIM, POD, INSTANCE, VM];

export function collectionFor(type: string, namespace?: string): string {
  const [, version = '', kind = ''] = /^(.*)\/(\w+)$/.exec(type) ?? [];
  return `/${version === 'v1' ? 'api' : 'apis'}/${version}${namespace ? `/namespaces/${namespace}` : ''}/${kind.toLowerCase()}s`;
}

/** Those that its selectors match, and those that the plugin pulls in with a VM. Plugin 0.8 leaves a VM's Secrets behind. */
async function collect({ api }: Parts, { spec }: Backup): Promise<{ selected: Item[]; items: Item[] }> {
  const { includedNamespaces = ['*'], labelSelector = {}, orLabelSelectors = [labelSelector] } = spec;
  const lists = TYPES.map(async (type) =>
    (await api.list(collectionFor(type), z.looseObject({ metadata: objectMeta }))).map((object) => ({
      type,
      object,
    })),
  );
  const all: Item[] = (await Promise.all(lists))
    .flat()
    .filter(({ object }) =>
      includedNamespaces.some((one) => one === '*' || one === object.metadata.namespace),
    );
  const selected = all.filter(({ object: { metadata } }) =>
    orLabelSelectors.some(({ matchLabels = {} }) =>
      Object.entries(matchLabels).every(([key, value]) => metadata.labels[key] === value),
    ),
  );
  const vms = selected.filter(({ type }) => type === VM).map(({ object }) => vmSchema.parse(object));
  const isPulledIn = ({ type, object: { metadata } }: Item): boolean =>
    vms.some(
      (vm) =>
        vm.metadata.namespace === metadata.namespace &&
        (type === CLAIM
          ? claimNamesOf(vm.spec.template.spec).includes(metadata.name)
          : vm.metadata.name ===
            (type === INSTANCE ? metadata.name : type === POD && metadata.annotations['kubevirt.io/domain'])),
    );
  return { selected, items: all.filter((item) => selected.includes(item) || isPulledIn(item)) };
}

/** Only a pod that the selectors match gets its hooks. A freeze that fails gets no thaw. */
async function snapshot(
  { virtApi, faults, signal }: Parts,
  selected: Item[],
  errors: string[],
): Promise<object> {
  const hooked = selected.filter(
    ({ type, object }) => type === POD && 'pre.hook.backup.velero.io/command' in object.metadata.annotations,
  );
  const guests = hooked.map(({ object: { metadata } }) => ({
    pod: metadata.name,
    namespace: metadata.namespace,
    name: metadata.annotations['kubevirt.io/domain'] ?? '',
  }));
  const failed = guests.filter(({ name }) => faults.slowToFreeze.has(name));
  for (const guest of guests) await virtApi.freeze(guest);
  await pause(faults.snapshotMs, signal);
  for (const guest of guests.filter((one) => !failed.includes(one)))
    await virtApi.thaw(guest).catch(() => undefined);
  errors.push(
    ...failed.map(
      ({ pod }) =>
        ` resource: /pods name: /${pod} message: /Error executing hook error: /timed out after 30s`,
    ),
  );
  return withoutZeroes({ hooksAttempted: 2 * guests.length - failed.length, hooksFailed: failed.length });
}

async function hasSnapshotClass({ api }: Parts): Promise<boolean> {
  const classes = await api.list(
    '/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses',
    z.object({ metadata: objectMeta }),
  );
  return (
    classes.length === 1 ||
    classes.some(({ metadata }) => 'velero.io/csi-volumesnapshot-class' in metadata.labels)
  );
}

export async function runBackup(parts: Parts, backup: Backup): Promise<void> {
  const { api, contents, files } = parts;
  const {
    metadata: { name },
    spec,
  } = backup;
  const report = (status: object): Promise<void> => api.merge(`${VELERO}/backups/${name}`, { status });
  const location = await locationNamed(api, spec.storageLocation);
  if (!location || location.spec.accessMode === 'ReadOnly')
    return await report({
      phase: 'FailedValidation',
      validationErrors: [`the backup storage location is ${location ? 'in read-only mode' : 'not found'}`],
    });
  await report({
    phase: 'InProgress',
    startTimestamp: timestamp(),
    expiration: timestamp(Date.now() + 720 * HOUR),
  });
  if (location.status.phase !== 'Available' || contents.has(name))
    return await report({
      phase: 'Failed',
      failureReason: contents.has(name)
        ? 'backup already exists in object storage'
        : 'error checking if backup already exists in object storage',
    });

  const errors: string[] = [];
  const { selected, items } = await collect(parts, backup);
  const rejected = items.filter(
    ({ type, object }) => type === VM && parts.faults.unsafeVms.has(object.metadata.name),
  );
  for (const { metadata } of rejected.map(({ object }) => object))
    errors.push(
      ` name: /${metadata.name} message: /Error backing up item error: /error executing custom action (groupResource=virtualmachines.kubevirt.io, namespace=${metadata.namespace}, name=${metadata.name}): rpc error: code = Unknown desc = VM cannot be safely backed up`,
    );
  const claims = items.filter(({ type }) => type === CLAIM);
  const data = await Promise.all(claims.map(({ object }) => dataOf(api, claimSchema.parse(object))));
  const hookStatus = await snapshot(parts, selected, errors);
  const canSnapshot = await hasSnapshotClass(parts);
  await report({
    phase: `WaitingForPluginOperations${errors.length > 0 ? 'PartiallyFailed' : ''}`,
    hookStatus,
  });
  const moves = claims.map(async (claim, index) => {
    const { namespace, name: own } = claim.object.metadata;
    const failure = !canSnapshot
      ? 'failed to get VolumeSnapshotClass'
      : spec.snapshotMoveData
        ? await transfer(parts, 'backup', name, namespace, own)
        : undefined;
    if (failure)
      errors.push(
        ` resource: /persistentvolumeclaims name: /${own} message: /Error backing up item error: /${failure}`,
      );
    else claim.data = data[index];
    const moved = spec.snapshotMoveData ? { size: CLAIM_BYTES } : undefined;
    return {
      pvcName: own,
      pvcNamespace: namespace,
      backupMethod: 'CSISnapshot',
      result: failure ? 'failed' : 'succeeded',
      snapshotDataMovementInfo: moved,
    };
  });
  files.set(`BackupVolumeInfos/${name}`, await Promise.all(moves));
  files.set(`BackupResourceList/${name}`, listByType(items.map(({ type, object }) => [type, keyOf(object)])));
  files.set(`BackupResults/${name}`, {
    errors: resultsOf(items[0]?.object.metadata.namespace ?? '', errors),
    warnings: {},
  });
  contents.set(
    name,
    items.filter((item) => !rejected.includes(item)),
  );
  await report({
    phase: errors.length > 0 ? 'PartiallyFailed' : 'Completed',
    completionTimestamp: timestamp(),
    progress: withoutZeroes({ totalItems: items.length, itemsBackedUp: items.length }),
    ...withoutZeroes({ errors: errors.length }),
  });
}
