import type { Block } from '../../src/common/blocks.ts';
import { Failure, Refusal } from '../../src/common/errors.ts';
import { truncate } from '../../src/common/format.ts';
import type { AnyBackup } from '../../src/kube/backups.ts';
import { deleteVmBackup } from '../../src/kube/harvester/vm-backups.ts';
import { createdAt, nameFor } from '../../src/kube/objects.ts';
import { lacksOf } from '../../src/kube/velero/installation.ts';
import { createObject, getDeletion, hasEnded, listRestores } from '../../src/kube/velero/objects.ts';
import { done, forGood, skipped } from '../../src/runs/api/index.ts';
import { backupList } from '../problems/buttons.ts';
import { lookAgain } from '../steps/look-again.ts';
import type { Cluster, Consent, Runbook, Step } from '../world.ts';
import {
  allBackups,
  type BackupInput,
  backupAmong,
  backupInput,
  requireNothingLacking,
  touchOfBackup,
  veleroOf,
} from './find.ts';
import { coverageOf } from './list.ts';

interface Facts extends Pick<AnyBackup, 'name' | 'uid' | 'tool' | 'startedAt'> {
  object: { namespace: string; name: string };
  coverage: string;
  warnings: string[];
}

async function requireDeletable(cluster: Cluster, backup: AnyBackup): Promise<void> {
  if (backup.state === 'under way')
    throw new Refusal(`${backup.name} is still being made, and can't be deleted before it ends.`);
  if (backup.tool === 'harvester') return;
  const needs = {
    location: backup.object.spec.storageLocation,
    writes: true,
    hasVms: false,
    movesData: false,
  };
  requireNothingLacking(lacksOf(await veleroOf(cluster), needs));
  const restore = (await listRestores(cluster.kube)).find(
    (one) => one.spec.backupName === backup.name && !hasEnded(one),
  );
  if (restore) throw new Refusal(`${backup.name} is being restored, by ${restore.metadata.name}.`);
}

async function observe(cluster: Cluster, typed: string): Promise<Facts> {
  const all = await allBackups(cluster);
  const backup = backupAmong(all, typed);
  await requireDeletable(cluster, backup);
  const { name, uid, tool, startedAt, state, object } = backup;
  const coverage = coverageOf(backup);
  const alike = all.filter(
    (other) =>
      other.uid !== uid &&
      other.state === 'complete' &&
      coverageOf(other) === coverage &&
      other.namespaces?.join() === backup.namespaces?.join(),
  );
  const rank =
    alike.length === 0 ? 'only' : alike.every((other) => other.startedAt < startedAt) ? 'newest' : undefined;
  return {
    ...{ name, uid, tool, startedAt, coverage },
    object: { namespace: object.metadata.namespace, name: object.metadata.name },
    warnings: state === 'complete' && rank ? [`It is the ${rank} complete one of its kind.`] : [],
  };
}

const describe = ({ tool, coverage, startedAt }: Facts): Block => ({
  text: `${tool === 'velero' ? "Velero's backup of" : "Harvester's"} ${coverage}, begun`,
  time: startedAt,
});

function steps(cluster: Cluster, facts: Facts, runId: string): Step[] {
  const { kube, config } = cluster;
  const { name, uid, tool, object } = facts;
  const request = { namespace: object.namespace, name: nameFor(object.name, runId) };
  const present = async (): Promise<AnyBackup | undefined> =>
    (await allBackups(cluster)).find((one) => one.uid === uid);
  const consent: Consent = {
    key: 'deletion',
    async describe() {
      const now = await observe(cluster, name);
      if (now.uid !== uid) throw new Refusal(`${name} has been replaced since the plan was made.`);
      return {
        blocks: [{ heading: `Delete ${name} now?` }, describe(now)],
        warnings: now.warnings,
        label: 'Confirm deletion',
        typed: object.name,
        boundTo: uid,
      };
    },
  };
  return [
    {
      id: 'delete',
      title: `Delete ${name}`,
      effect: 'irreversible',
      consent,
      destroys: forGood([`Delete ${name}, with its data`]),
      async isDone() {
        const backup = await present();
        return (
          !backup ||
          (tool === 'velero' ? (await getDeletion(kube, request)) !== undefined : backup.phase === 'Deleting')
        );
      },
      async act() {
        // A Backup that is deleted directly comes back from the bucket.
        if (tool === 'velero')
          await createObject(kube, 'DeleteBackupRequest', request, { backupName: object.name });
        else await deleteVmBackup(kube, { ...object, uid });
        return done(`Asked for ${name} to be deleted`);
      },
    },
    {
      id: 'wait',
      title: 'Wait until it is gone',
      effect: 'read',
      canBeLeft: true,
      ifLeft: ['The deletion goes on by itself.'],
      async act() {
        const [deletion, backup] = [
          tool === 'velero' ? await getDeletion(kube, request) : undefined,
          await present(),
        ];
        if (!backup || deletion?.status.errors[0]) return skipped();
        const since = deletion
          ? createdAt(deletion)
          : Date.parse(backup.object.metadata.deletionTimestamp ?? '') || Date.now();
        return lookAgain(`${name} is still there`, { since, limitMs: config.timeouts.backup });
      },
    },
  ];
}

export const backupDelete: Runbook<BackupInput> = {
  name: 'backup-delete',
  version: 1,
  kind: 'change',
  input: backupInput,
  title: ({ backup }) => `Delete the backup ${backup}`,

  async run(run, given) {
    const cluster = run.world.cluster(given.cluster);
    const { facts } = await run.phase<Facts>({
      id: 'delete',
      observe: () => observe(cluster, given.backup),
      touches: ({ name }) => [touchOfBackup(cluster.name, name)],
      plan: (seen) => ({
        blocks: [
          { heading: `Delete the backup ${seen.name}?` },
          describe(seen),
          'An admin then types its name.',
        ],
        warnings: seen.warnings,
        label: 'Confirm plan',
        boundTo: seen.uid,
      }),
      steps: (seen) => steps(cluster, seen, run.runId),
    });
    const { name, tool, object } = facts;
    const deletion =
      tool === 'velero'
        ? await getDeletion(cluster.kube, { ...object, name: nameFor(object.name, run.runId) })
        : undefined;
    const error = deletion?.status.errors[0];
    if (error)
      throw new Failure(`Velero could not delete ${name}. Some of its data may be gone.`, {
        details: [{ quote: truncate(error, 200) }],
      });
    return { blocks: [`The backup ${name} is deleted.`, backupList(cluster.name)], result: { backup: name } };
  },
};
