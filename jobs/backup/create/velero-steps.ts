import { Failure, raise } from '../../../src/common/errors.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { hasStatus } from '../../../src/kube/api.ts';
import { createdAt } from '../../../src/kube/objects.ts';
import {
  type Backup,
  cancelUpload,
  createObject,
  getBackup,
  hasEnded,
  isSnapshotting,
  listTransfers,
  type VeleroName,
  VM_ANNOTATION,
} from '../../../src/kube/velero/objects.ts';
import { done, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import { lookAgain } from '../../steps/look-again.ts';
import type { Cluster, Step } from '../../world.ts';
import { thawGuests } from '../guests.ts';
import { describeProgress } from '../transfers.ts';

export interface VeleroBackup {
  namespace: string;
  backup: VeleroName;
  location: string;
  vms: string[];
  /** For one VM. Velero selects by label alone, so these objects get one for the time of the backup. */
  selection?: { paths: string[]; instanceUid?: string };
}

const LABEL = 'slipway/backup';

function label({ kube }: Cluster, paths: string[], value: string | null): Step {
  return {
    id: value ? 'label' : 'unlabel',
    title: value ? 'Label the VM for Velero' : "Take the VM's label off",
    effect: 'reversible',
    makesSafe: value === null,
    async act() {
      for (const path of paths)
        await kube
          .merge(path, { metadata: { labels: { [LABEL]: value } } })
          .catch((error) => hasStatus(error, 404) || raise(error));
      return skipped();
    },
  };
}

/** A launcher that is only pulled in by its VM gets no hooks, so it is selected too. */
function selectorsFor({ backup, selection }: VeleroBackup): object[] | undefined {
  if (!selection) return undefined;
  const launcher = selection.instanceUid ? [{ 'kubevirt.io/created-by': selection.instanceUid }] : [];
  return [{ [LABEL]: backup.name }, ...launcher].map((matchLabels) => ({ matchLabels }));
}

/** A backup can't be cancelled. Its hooks run to their end, and only then can its uploads be stopped. */
function windDown({ kube }: Cluster, name: VeleroName): Step {
  return {
    id: 'wind-down',
    title: "Stop the backup's uploads",
    effect: 'reversible',
    timeoutMs: 2 * MINUTE,
    async act() {
      const backup = await getBackup(kube, name);
      if (!backup) return skipped();
      if (hasEnded(backup)) return done(`The backup ${name.name} ended ${backup.status.phase}`);
      const uploads = isSnapshotting(backup) ? [] : await listTransfers(kube, 'backup', name);
      for (const upload of uploads.filter((one) => !hasEnded(one) && !one.spec.cancel))
        await cancelUpload(kube, upload);
      return retry(`The backup is ${backup.status.phase}`);
    },
    onTimeout: async (_, reason) =>
      warned(`${reason}. Velero can't cancel it, and may yet freeze a guest, for 5m at most`),
  };
}

export function takeBackup(cluster: Cluster, facts: VeleroBackup): Step[] {
  const { kube, config } = cluster;
  const { namespace, backup: name, location, vms, selection } = facts;
  const thaw = (id: string): Step[] => (vms.length > 0 ? [thawGuests(cluster, id, namespace, vms)] : []);
  const waitUntil = (id: string, title: string, isOver: (backup: Backup) => boolean): Step => ({
    id,
    title,
    effect: 'read',
    async act() {
      const backup =
        (await getBackup(kube, name)) ?? raise(new Failure(`The backup ${name.name} has been deleted.`));
      if (isOver(backup)) return skipped();
      const progress = describeProgress(await listTransfers(kube, 'backup', name));
      return lookAgain(progress ?? `The backup is ${backup.status.phase}`, {
        since: createdAt(backup),
        limitMs: config.timeouts.backup,
      });
    },
  });
  const spec = {
    includedNamespaces: [namespace],
    storageLocation: location,
    snapshotMoveData: true,
    orLabelSelectors: selectorsFor(facts),
  };
  const unlabel = selection ? [label(cluster, selection.paths, null)] : [];
  return [
    ...(selection ? [{ ...label(cluster, selection.paths, name.name), undo: unlabel }] : []),
    {
      id: 'create',
      title: `Start the backup ${name.name}`,
      effect: 'reversible',
      carriesOn: 'Velero goes on with the backup by itself.',
      isDone: async () => (await getBackup(kube, name)) !== undefined,
      act: () =>
        createObject(
          kube,
          'Backup',
          { ...name, annotations: selection && { [VM_ANNOTATION]: vms[0] } },
          spec,
        ).then(() => done(`Started the backup ${name.name}`)),
      undo: [windDown(cluster, name), ...thaw('thaw')],
    },
    waitUntil('snapshots', 'Wait for the snapshots', (backup) => !isSnapshotting(backup)),
    ...thaw('thaw'),
    waitUntil('uploads', 'Move the data', hasEnded),
    // A hook that timed out may have frozen its guest late.
    ...thaw('thaw-again'),
    ...unlabel,
  ];
}
