import { Failure, messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { formatBytes } from '../../../src/common/format.ts';
import { isHealthy, votersOf } from '../../../src/etcd/quorum.ts';
import { uploadSnapshot } from '../../../src/etcd/snapshot-upload.ts';
import { type EtcdView, labelOf, type Member } from '../../../src/etcd/view.ts';
import { done, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Step } from '../../world.ts';

/** A healthy follower, to spare the leader. With no quorum, whichever voter has applied the most. */
function sourceIn(view: EtcdView): Member | undefined {
  const isCorrupt = ({ id }: Member): boolean =>
    view.alarms.some(({ memberId, alarm }) => memberId === id && alarm === 'CORRUPT');
  const answering = votersOf(view.members).filter((member) => member.status && !isCorrupt(member));
  const [healthy] = answering.filter(isHealthy).sort((a, b) => Number(a.leader) - Number(b.leader));
  return healthy ?? answering.sort((a, b) => (a.lag ?? 0) - (b.lag ?? 0))[0];
}

function saveSnapshot(clusterName: string): Step {
  return {
    id: 'snapshot',
    title: 'Take an etcd snapshot',
    effect: 'read',
    async act({ world, runId, signal, progress }) {
      const { etcd, snapshots, config } = world.cluster(clusterName);
      const source = sourceIn(await etcd.observe()) ?? raise(new Unreachable('no etcd voter answers'));
      await etcd.using(source, (client) =>
        snapshots.save(client.snapshot(signal), runId, (bytes) =>
          progress(`Snapshot: ${formatBytes(bytes)}`),
        ),
      );
      await snapshots.prune(config.etcd.snapshots.keep);
      const note = `Took a snapshot from ${labelOf(source)}: ${formatBytes((await snapshots.takenBy(runId))?.bytes ?? 0)}, SHA-256 verified`;
      return isHealthy(source)
        ? done(note)
        : warned(`${note}. With no quorum, it may lack the latest writes`);
    },
  };
}

function upload(clusterName: string, ifItFails: 'fail' | 'warn'): Step {
  return {
    id: 'upload-snapshot',
    title: 'Upload the snapshot',
    effect: 'read',
    async act({ world, runId, signal }) {
      const { snapshots, config } = world.cluster(clusterName);
      const { s3, keep } = config.etcd.snapshots;
      const snapshot = await snapshots.takenBy(runId);
      if (!s3 || !snapshot) return skipped();
      try {
        await uploadSnapshot({ s3, keep, cluster: clusterName, snapshot, signal });
      } catch (error) {
        const reason = `${messageOf(error)}. The local copy is good`;
        if (ifItFails === 'warn' && !signal.aborted) return warned(reason);
        throw new Failure(`${reason}: ${snapshot.path}`);
      }
      await snapshots.markUploaded(snapshot);
      return done(`Uploaded it to the bucket ${s3.bucket}`);
    },
  };
}

/** Before a membership change, the local copy is what counts: a bucket that is down must not block a repair. */
export function takeSnapshot(cluster: string, ifUploadFails: 'fail' | 'warn' = 'warn'): Step[] {
  return [saveSnapshot(cluster), upload(cluster, ifUploadFails)];
}
