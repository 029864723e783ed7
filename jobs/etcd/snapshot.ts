import { z } from 'zod';
import { listed } from '../../src/common/blocks.ts';
import { Failure, raise } from '../../src/common/errors.ts';
import { count, formatBytes, formatDuration } from '../../src/common/format.ts';
import { withoutCopies } from '../../src/snapshots/catalogue.ts';
import type { Retention, Snapshot } from '../../src/snapshots/folder.ts';
import * as buttons from '../problems/buttons.ts';
import { observeEtcd } from '../steps/etcd/observe.ts';
import { takeSnapshot, uploadFailure } from '../steps/etcd/snapshot.ts';
import type { Runbook } from '../world.ts';
import { describeSnapshot } from './reset/snapshot-checks.ts';

const input = z.object({ cluster: z.string() });
type Input = z.output<typeof input>;

const MOST_SHOWN = 12;

function summaryOf({ name, path, bytes, takenAt, isUploaded }: Snapshot): object {
  return { name, path, bytes, takenAt: new Date(takenAt).toISOString(), uploaded: isUploaded };
}

function describeRetention({ keep, keepFor, keepDays }: Retention): string {
  const rules = [
    `the newest ${keep}`,
    ...(keepFor > 0 ? [`all from the last ${formatDuration(keepFor)}`] : []),
    ...(keepDays > 0 ? [`one a day for ${count(keepDays, 'earlier day')}`] : []),
  ];
  return `Kept: ${new Intl.ListFormat('en').format(rules)}.`;
}

export const etcdSnapshot: Runbook<Input> = {
  name: 'etcd-snapshot',
  version: 2,
  kind: 'change',
  harmless: true,
  input,
  title: () => 'Snapshot etcd',

  async run(run, { cluster }) {
    const taken = await run.phase({
      id: 'snapshot',
      observe: ({ world }) => observeEtcd(world, cluster).then(() => null),
      steps: () => takeSnapshot(cluster),
    });
    const snapshot =
      (await run.world.cluster(cluster).snapshots.takenBy(run.runId)) ??
      raise(new Failure('The snapshot has been deleted since.'));
    const failure = taken.recall(uploadFailure);
    if (failure) throw new Failure(`${failure}: ${snapshot.path}`);
    return {
      blocks: [
        `Saved ${snapshot.name} (${formatBytes(snapshot.bytes)})${snapshot.isUploaded ? ', and uploaded it' : ''}.`,
        'A restore also needs the server token. Keep that somewhere else.',
      ],
      result: summaryOf(snapshot),
    };
  },
};

export const etcdSnapshots: Runbook<Input> = {
  name: 'etcd-snapshots',
  version: 1,
  kind: 'read',
  input,
  title: () => 'List etcd snapshots',

  async run({ world }, { cluster }) {
    const { snapshots: folder, restorable, config, program } = world.cluster(cluster);
    const { schedule, ...retention } = config.etcd.snapshots;
    const [snapshots, all] = await Promise.all([folder.list(), restorable.list()]);
    const elsewhere = withoutCopies(all.snapshots).filter(({ place }) => place.kind !== 'slipway');
    return {
      blocks: [
        { heading: `Snapshots · ${cluster}` },
        snapshots.length > 0 ? `In ${folder.path}` : 'None yet.',
        `${describeRetention(retention)} ${schedule ? `Schedule: ${schedule}` : 'There is no schedule.'}`,
        ...snapshots.slice(0, MOST_SHOWN).flatMap(({ name, takenAt, bytes, isUploaded }) => [
          {
            heading: `${formatDuration(Math.max(1000, Date.now() - takenAt))} ago · ${formatBytes(bytes)}${isUploaded ? ' · uploaded' : ''}`,
          },
          name,
        ]),
        ...(snapshots.length > MOST_SHOWN ? [`… and ${snapshots.length - MOST_SHOWN} older`] : []),
        ...listed(
          { heading: `In buckets, and ${program}'s own` },
          elsewhere.map(describeSnapshot),
          MOST_SHOWN,
        ),
        ...listed("Can't be listed:", all.gaps),
        buttons.takeSnapshot(cluster),
      ],
      result: {
        snapshots: snapshots.map(summaryOf),
        elsewhere: elsewhere.map((one) => ({ ...one, takenAt: new Date(one.takenAt).toISOString() })),
      },
    };
  },
};
