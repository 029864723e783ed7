import { type Block, bullets, button, listed } from '../../src/common/blocks.ts';
import { count, formatBytes, truncate } from '../../src/common/format.ts';
import type { VmBackup } from '../../src/kube/harvester/vm-backups.ts';
import { locationOf } from '../../src/kube/velero/installation.ts';
import { type Backup, hasEnded, listTransfers, whyFailed } from '../../src/kube/velero/objects.ts';
import {
  type BackupReport,
  emptyClaimsIn,
  type Item,
  itemsOfKind,
  readBackupReport,
} from '../../src/kube/velero/reports.ts';
import type { Cluster, Runbook } from '../world.ts';
import { FREEZES_ANNOTATION } from './create/with-velero.ts';
import { type BackupInput, backupInput, findBackup, veleroOf } from './find.ts';
import { coverageOf, markOfBackup, summaryOf } from './list.ts';
import { describeProgress } from './transfers.ts';

interface Description {
  blocks: Block[];
  /** Absent where that can't be told. */
  vms?: string[];
  missing?: string[];
}

const labelOf = ({ namespace, name }: Pick<Item, 'namespace' | 'name'>): string => `${namespace}/${name}`;

function describeReport(report: BackupReport): Description {
  const [vms, missing] = [
    itemsOfKind(report, 'VirtualMachine').map(labelOf),
    emptyClaimsIn(report).map(labelOf),
  ];
  const volumes = report.volumes.filter(({ hasData }) => hasData);
  const { errors, items } = report;
  return {
    blocks: [
      ...listed('⚠️ It lacks the data of:', missing, 5),
      ...(errors[0] ? [{ quote: truncate(errors[0], 200) }] : []),
      `It holds ${count(items.length, 'object')}.`,
      ...listed('VMs:', vms, 5),
      ...listed(
        'Volumes:',
        volumes.map((one) => `${labelOf(one)}${one.bytes ? `, ${formatBytes(one.bytes)}` : ''}`),
        5,
      ),
      ...(errors.length > 1 ? [{ details: bullets(errors, 30), label: "Velero's errors" }] : []),
    ],
    vms,
    missing,
  };
}

async function describeVelero(cluster: Cluster, backup: Backup): Promise<Description> {
  const { metadata, spec, status } = backup;
  const reason = whyFailed(backup);
  const basics: Block[] = [
    ...(status.expiration ? [{ text: 'It expires', time: Date.parse(status.expiration) }] : []),
    ...(reason ? [{ quote: truncate(reason, 200) }] : []),
    ...(metadata.annotations[FREEZES_ANNOTATION]?.split('\n') ?? []),
  ];
  if (!hasEnded(backup))
    return {
      blocks: [describeProgress(await listTransfers(cluster.kube, 'backup', metadata)) ?? [], basics].flat(),
    };
  if (!['Completed', 'PartiallyFailed'].includes(status.phase)) return { blocks: basics };
  const report = await readBackupReport(
    cluster.kube,
    metadata,
    locationOf(await veleroOf(cluster), spec.storageLocation),
  );
  const own =
    'unread' in report
      ? {
          blocks: [
            `Slipway can't read its bucket, so it can't say what is in it. Velero counts ${count(status.errors, 'error')}.`,
            { details: [report.unread] },
          ],
        }
      : describeReport(report);
  return { ...own, blocks: [...basics, ...own.blocks] };
}

function describeHarvester({ metadata, spec, status }: VmBackup): Description {
  const volumes = status.volumeBackups.map(
    ({ volumeName, volumeSize }) => `${volumeName}${volumeSize ? `, ${formatBytes(volumeSize)}` : ''}`,
  );
  return {
    blocks: [
      ...(status.error ? [{ quote: truncate(status.error.message, 200) }] : []),
      ...listed('Volumes:', volumes, 5),
    ],
    vms: [`${metadata.namespace}/${spec.source.name}`],
  };
}

export const backupShow: Runbook<BackupInput> = {
  name: 'backup-show',
  version: 1,
  kind: 'read',
  input: backupInput,
  title: ({ backup }) => `Show the backup ${backup}`,

  async run({ world }, given) {
    const cluster = world.cluster(given.cluster);
    const backup = await findBackup(cluster, given.backup);
    const { blocks, vms, missing } =
      backup.tool === 'velero'
        ? await describeVelero(cluster, backup.object)
        : describeHarvester(backup.object);
    const action = (label: string): Block =>
      button(label, `/backup ${label.toLowerCase()} backup:${backup.name} cluster:${cluster.name}`);
    return {
      blocks: [
        { heading: `${markOfBackup(backup)} ${backup.name} · ${backup.phase}` },
        {
          text: `${backup.tool === 'velero' ? "Velero's backup of" : "Harvester's"} ${coverageOf(backup)}, begun`,
          time: backup.startedAt,
        },
        ...blocks,
        ...(backup.state === 'complete' ? [action('Restore')] : []),
        ...(backup.state === 'under way' ? [] : [action('Delete')]),
      ],
      result: { ...summaryOf(backup), vms: vms ?? null, missing: missing ?? null },
    };
  },
};
