// The schemas of the lab's custom resources: upstream's types, enums and required fields, for each field that
// Slipway or a simulated controller uses. The API server drops any other field, so a misspelt one is lost as it would be.

type Schema = Record<string, unknown>;

const text: Schema = { type: 'string' };
const flag: Schema = { type: 'boolean' };
const whole: Schema = { type: 'integer' };
const long: Schema = { ...whole, format: 'int64' };
const time: Schema = { ...text, format: 'date-time' };
const orNull = (schema: Schema): Schema => ({ ...schema, nullable: true });
const oneOf = (values: string): Schema => ({ ...text, enum: values.split(' ') });
const listOf = (items: Schema): Schema => ({ type: 'array', items });
const mapOf = (additionalProperties: Schema): Schema => ({ type: 'object', additionalProperties });
const anything: Schema = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true };

/** A name that ends in `!` is required. */
function object(fields: Record<string, Schema>): Schema {
  const required = Object.keys(fields).flatMap((name) => (name.endsWith('!') ? name.slice(0, -1) : []));
  const properties = Object.fromEntries(
    Object.entries(fields).map(([name, schema]) => [name.replace('!', ''), schema]),
  );
  return { type: 'object', properties, ...(required.length > 0 && { required }) };
}

export interface Kind {
  apiVersion: string;
  kind: string;
  schema: Schema;
  isClusterScoped?: boolean;
  hasStatusSubresource?: boolean;
  shortNames?: string[];
}

const inGroup = (
  apiVersion: string,
  shared: Partial<Kind>,
  kinds: Record<string, Record<string, Schema> | undefined>,
): Kind[] =>
  Object.entries(kinds).map(([kind, fields]) => ({
    apiVersion,
    kind,
    schema: fields ? object(fields) : anything,
    ...shared,
  }));

const texts = orNull(listOf(text));
const longhornConditions = orNull(listOf(object({ type: text, status: text, reason: text, message: text })));
const conditions = listOf(object({ 'type!': text, 'status!': text, reason: text, message: text }));
const reference = object({ apiGroup: text, 'kind!': text, 'name!': text });

const LONGHORN = inGroup(
  'longhorn.io/v1beta2',
  { hasStatusSubresource: true },
  {
    Node: {
      spec: object({ allowScheduling: flag, evictionRequested: flag }),
      status: object({ conditions: longhornConditions }),
    },
    Volume: {
      spec: object({ numberOfReplicas: whole }),
      status: object({
        ...{ state: text, robustness: text, currentNodeID: text },
        kubernetesStatus: object({
          ...{ namespace: text, pvcName: text, lastPodRefAt: text },
          workloadsStatus: orNull(listOf(object({ podName: text, workloadName: text, workloadType: text }))),
        }),
      }),
    },
    Replica: { spec: object({ nodeID: text, volumeName: text, healthyAt: text, failedAt: text }) },
    VolumeAttachment: {
      spec: object({
        'volume!': text,
        attachmentTickets: mapOf(
          object({ id: text, type: text, nodeID: text, generation: long, parameters: mapOf(text) }),
        ),
      }),
      status: object({
        attachmentTicketStatuses: mapOf(
          object({ id: text, generation: long, 'satisfied!': flag, 'conditions!': longhornConditions }),
        ),
      }),
    },
    InstanceManager: { spec: object({ nodeID: text }) },
  },
);

const KUBEVIRT: Kind[] = [
  ...inGroup(
    'kubevirt.io/v1',
    { hasStatusSubresource: true, shortNames: ['vm', 'vms'] },
    { VirtualMachine: undefined },
  ),
  ...inGroup('kubevirt.io/v1', { shortNames: ['vmi', 'vmis'] }, { VirtualMachineInstance: undefined }),
  ...inGroup(
    'kubevirt.io/v1',
    { shortNames: ['vmim', 'vmims'] },
    { VirtualMachineInstanceMigration: undefined },
  ),
  ...inGroup('kubevirt.io/v1', { shortNames: ['kv'] }, { KubeVirt: undefined }),
];

const upTo = (maxLength: number): Schema => ({ ...text, minLength: 1, maxLength });

const CLUSTER_API = inGroup(
  'cluster.x-k8s.io/v1beta1',
  { hasStatusSubresource: true },
  {
    Machine: {
      status: object({
        phase: oneOf('Pending Provisioning Provisioned Running Deleting Deleted Failed Unknown'),
        nodeRef: object({ name: text }),
        conditions: listOf(
          object({
            'type!': upTo(256),
            'status!': text,
            'lastTransitionTime!': time,
            reason: upTo(256),
            message: upTo(10240),
          }),
        ),
      }),
    },
  },
);

const HARVESTER: Kind[] = [
  ...inGroup(
    'harvesterhci.io/v1beta1',
    { hasStatusSubresource: true },
    {
      Addon: {
        'spec!': object({
          'enabled!': flag,
          'chart!': text,
          'repo!': text,
          'version!': text,
          'valuesContent!': text,
        }),
        status: object({ status: text }),
      },
    },
  ),
  ...inGroup(
    'harvesterhci.io/v1beta1',
    { isClusterScoped: true },
    { Setting: { value: text, default: text } },
  ),
  ...inGroup(
    'harvesterhci.io/v1beta1',
    {},
    {
      SupportBundle: {
        'spec!': object({ 'description!': text }),
        status: object({ state: text, progress: whole, filename: text, filesize: long, conditions }),
      },
      VirtualMachineBackup: {
        'spec!': object({ 'source!': reference, type: { ...oneOf('backup snapshot'), default: 'backup' } }),
        status: object({
          ...{ readyToUse: flag, progress: whole, error: object({ message: text }) },
          volumeBackups: listOf(object({ 'volumeName!': text, volumeSize: long })),
        }),
      },
      VirtualMachineRestore: {
        'spec!': object({
          ...{
            'target!': reference,
            'virtualMachineBackupName!': text,
            'virtualMachineBackupNamespace!': text,
          },
          ...{ newVM: flag, keepMacAddress: flag, haltAfterRestore: flag, deletionPolicy: text },
        }),
        status: object({ complete: flag, progress: whole, conditions }),
      },
    },
  ),
  ...inGroup(
    'node.harvesterhci.io/v1beta1',
    { isClusterScoped: true, hasStatusSubresource: true },
    {
      CloudInit: {
        'spec!': object({
          'matchSelector!': mapOf(text),
          'filename!': text,
          'contents!': text,
          paused: flag,
        }),
        status: object({
          rollouts: mapOf(
            object({
              conditions: listOf(
                object({
                  'type!': { ...text, maxLength: 316 },
                  'status!': oneOf('True False Unknown'),
                  'reason!': upTo(1024),
                  'message!': { ...text, maxLength: 32768 },
                  'lastTransitionTime!': time,
                }),
              ),
            }),
          ),
        }),
      },
    },
  ),
];

export const HARVESTER_KINDS = [...LONGHORN, ...KUBEVIRT, ...CLUSTER_API, ...HARVESTER];

export const HELM_KINDS = inGroup(
  'helm.cattle.io/v1',
  {},
  { HelmChartConfig: { spec: object({ valuesContent: text }) } },
);

const SHARED_PHASES =
  'New FailedValidation InProgress WaitingForPluginOperations WaitingForPluginOperationsPartiallyFailed Finalizing FinalizingPartiallyFailed Completed PartiallyFailed Failed';
const selector = object({ matchLabels: mapOf(text) });
const backupSpec = object({
  ...{ includedNamespaces: texts, storageLocation: text, snapshotMoveData: orNull(flag), ttl: text },
  ...{ labelSelector: orNull(selector), orLabelSelectors: orNull(listOf(selector)) },
});
const outcome = {
  errors: whole,
  warnings: whole,
  validationErrors: texts,
  failureReason: text,
  startTimestamp: orNull(time),
  completionTimestamp: orNull(time),
};
const transferSpec = {
  'backupStorageLocation!': text,
  'operationTimeout!': text,
  'sourceNamespace!': text,
  cancel: flag,
};
const transferStatus = object({
  phase: oneOf('New Accepted Prepared InProgress Canceling Canceled Completed Failed'),
  message: text,
  progress: object({ bytesDone: long, totalBytes: long }),
});
const DOWNLOADS =
  'BackupLog BackupContents BackupVolumeSnapshots BackupItemOperations BackupResourceList BackupResults RestoreLog RestoreResults RestoreResourceList RestoreItemOperations CSIBackupVolumeSnapshots CSIBackupVolumeSnapshotContents BackupVolumeInfos RestoreVolumeInfo';

export const VELERO_KINDS: Kind[] = [
  ...inGroup(
    'velero.io/v1',
    {},
    {
      Backup: {
        spec: backupSpec,
        status: object({
          ...outcome,
          phase: oneOf(`${SHARED_PHASES} Queued ReadyToStart Deleting`),
          expiration: orNull(time),
          progress: orNull(object({ totalItems: whole, itemsBackedUp: whole })),
          hookStatus: orNull(object({ hooksAttempted: whole, hooksFailed: whole })),
        }),
      },
      Restore: {
        spec: object({
          backupName: text,
          includedNamespaces: texts,
          excludedResources: texts,
          namespaceMapping: mapOf(text),
          resourceModifier: orNull(reference),
        }),
        status: object({ ...outcome, phase: oneOf(SHARED_PHASES) }),
      },
      BackupStorageLocation: {
        spec: object({
          ...{ 'provider!': text, default: flag, accessMode: oneOf('ReadOnly ReadWrite') },
          'objectStorage!': object({ 'bucket!': text, caCert: { ...text, format: 'byte' } }),
        }),
        status: object({ phase: oneOf('Available Unavailable'), message: text }),
      },
      Schedule: {
        spec: object({ 'schedule!': text, 'template!': backupSpec, paused: flag }),
        status: object({
          phase: oneOf('New Enabled FailedValidation'),
          lastBackup: orNull(time),
          lastSkipped: orNull(time),
          validationErrors: listOf(text),
        }),
      },
      DeleteBackupRequest: {
        spec: object({ 'backupName!': text }),
        status: object({ phase: oneOf('New InProgress Processed'), errors: texts }),
      },
      DownloadRequest: {
        spec: object({ 'target!': object({ 'kind!': oneOf(DOWNLOADS), 'name!': text }) }),
        status: object({ phase: oneOf('New Processed'), downloadURL: text }),
      },
    },
  ),
  ...inGroup(
    'velero.io/v2alpha1',
    {},
    {
      DataUpload: {
        spec: object({ ...transferSpec, 'snapshotType!': text, 'sourcePVC!': text }),
        status: transferStatus,
      },
      DataDownload: {
        spec: object({
          ...transferSpec,
          'snapshotID!': text,
          'targetVolume!': object({ 'namespace!': text, 'pv!': text, 'pvc!': text }),
        }),
        status: transferStatus,
      },
    },
  ),
  ...inGroup(
    'snapshot.storage.k8s.io/v1',
    { isClusterScoped: true },
    {
      VolumeSnapshotClass: {
        'driver!': text,
        'deletionPolicy!': oneOf('Delete Retain'),
        parameters: mapOf(text),
      },
    },
  ),
];
