import { messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { formatBytes } from '../../../src/common/format.ts';
import { isHealthy, votersOf } from '../../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../../src/etcd/view.ts';
import { done, type Memo, skipped, warned } from '../../../src/runs/api/index.ts';
import { pruneBucket, uploadSnapshot } from '../../../src/snapshots/bucket.ts';
import type { Pruning } from '../../../src/snapshots/folder.ts';
import type { Step } from '../../world.ts';

/** Why the snapshot is not in the bucket, for a runbook to which that is a failure. */
export const uploadFailure: Memo<string> = { key: 'upload-failure' };

/** A healthy follower, to spare the leader. With no quorum, whichever voter has applied the most. */
function sourceIn(view: EtcdView): Member | undefined {
  const isCorrupt = ({ id }: Member): boolean =>
    view.alarms.some(({ memberId, alarm }) => memberId === id && alarm === 'CORRUPT');
  const answering = votersOf(view.members).filter((member) => member.status && !isCorrupt(member));
  const [healthy] = answering.filter(isHealthy).sort((a, b) => Number(a.leader) - Number(b.leader));
  return healthy ?? answering.sort((a, b) => (a.lag ?? 0) - (b.lag ?? 0))[0];
}

export function saveSnapshot(clusterName: string): Step {
  return {
    id: 'snapshot',
    title: 'Take an etcd snapshot',
    effect: 'read',
    async act({ world, runId, signal, progress }) {
      const { etcd, snapshots } = world.cluster(clusterName);
      const source = sourceIn(await etcd.observe()) ?? raise(new Unreachable('no etcd voter answers'));
      await etcd.using(source, (client) =>
        snapshots.save(client.snapshot(signal), runId, (bytes) =>
          progress(`Snapshot: ${formatBytes(bytes)}`),
        ),
      );
      const note = `Took a snapshot from ${labelOf(source)}: ${formatBytes((await snapshots.takenBy(runId))?.bytes ?? 0)}, SHA-256 verified`;
      return isHealthy(source)
        ? done(note)
        : warned(`${note}. With no quorum, it may lack the latest writes`);
    },
  };
}

function upload(clusterName: string): Step {
  return {
    id: 'upload-snapshot',
    title: 'Upload the snapshot',
    effect: 'read',
    async act({ world, runId, signal, remember, redact }) {
      const { snapshots, config } = world.cluster(clusterName);
      const { s3 } = config.etcd.snapshots;
      const snapshot = await snapshots.takenBy(runId);
      if (!s3 || !snapshot) return skipped();
      try {
        await uploadSnapshot({ s3, signal }, snapshot);
      } catch (error) {
        signal.throwIfAborted();
        const reason = `The upload to the bucket ${s3.bucket} failed: ${messageOf(error)}. The local copy is good`;
        await remember(uploadFailure, redact(reason));
        return warned(reason);
      }
      await snapshots.markUploaded(snapshot);
      return done(`Uploaded it to the bucket ${s3.bucket}`);
    },
  };
}

function pruneSnapshots(clusterName: string): Step {
  return {
    id: 'prune-snapshots',
    title: 'Delete old snapshots',
    skipIfFrozen: true,
    effect: 'read',
    async act({ world, runId, signal }) {
      const { snapshots, config } = world.cluster(clusterName);
      const { s3, ...retention } = config.etcd.snapshots;
      const deleted: string[] = [];
      const failures: string[] = [];
      const prune = async (place: string, work: (pruning: Pruning) => Promise<void>): Promise<void> => {
        const names: string[] = [];
        await work({ retention, runId, onDeleted: (name) => names.push(name) }).catch((error) => {
          signal.throwIfAborted();
          failures.push(`Can't delete old snapshots ${place}: ${messageOf(error)}`);
        });
        if (names.length > 0) deleted.push(`${names.join(', ')} ${place}`);
      };

      await prune('here', (pruning) => snapshots.prune(pruning));
      // A bucket that did not get the new snapshot keeps its old ones.
      if (s3 && (await snapshots.takenBy(runId))?.isUploaded)
        await prune(`from the bucket ${s3.bucket}`, (pruning) =>
          pruneBucket({ s3, signal }, clusterName, pruning),
        );

      const note = deleted.length > 0 ? [`Deleted ${deleted.join(', and ')}`] : [];
      if (failures.length > 0) return warned([...failures, ...note].join('. '));
      return note[0] ? done(note[0]) : skipped();
    },
  };
}

/** A failed upload is only a warning here: a bucket that is down must neither block a repair nor fill the disk. */
export function takeSnapshot(cluster: string): Step[] {
  return [saveSnapshot(cluster), upload(cluster), pruneSnapshots(cluster)];
}
