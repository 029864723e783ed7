import { expect, test } from 'vitest';
import { judgeFreezes } from '../../jobs/backup/guests.ts';
import { backupProblems, nextRunOf } from '../../jobs/problems/backups.ts';
import { ofVelero } from '../../src/kube/backups.ts';
import { snapshotClassLacks, snapshotClassSchema } from '../../src/kube/velero/installation.ts';
import { backupSchema, scheduleSchema } from '../../src/kube/velero/objects.ts';
import { meta } from '../support/kube-objects.ts';

const guest = (name, rest) => ({
  name,
  launcher: `virt-launcher-${name}-abcde`,
  hasAgent: true,
  hasHooks: true,
  ...rest,
});
const hookError = (name) =>
  `resource: /pods name: /virt-launcher-${name}-abcde message: /Error executing hook`;

test.each([
  ['all hooks ran', { attempted: 4 }, {}, [true, true]],
  ['one has no agent', { attempted: 4 }, { before: { hasAgent: false } }, [false, true]],
  ['no hook ran', { attempted: 0 }, {}, [false, false]],
  ['too few ran', { attempted: 2 }, {}, [null, null]],
  ["a database's hooks make up the count", { attempted: 4, ofOtherPods: 2 }, {}, [null, null]],
  [
    "a failure is known to be the first one's",
    { attempted: 3, failed: 1, errors: [hookError('a')] },
    {},
    [false, true],
  ],
  ["a failure can't be placed", { attempted: 3, failed: 1 }, {}, [null, null]],
  ['one has migrated meanwhile', { attempted: 4 }, { after: { launcher: 'another' } }, [null, true]],
])('of two guests, when %s', (_, hooks, { before, after }, expected) => {
  const freezes = judgeFreezes([guest('a', before), guest('b')], [guest('a', after), guest('b')], {
    failed: 0,
    ofOtherPods: 0,
    ...hooks,
  });
  expect(freezes.map(({ wasFrozen }) => wasFrozen)).toEqual(expected);
});

test.each([
  [['longhorn', 'longhorn-snapshot'], false, /label volumesnapshotclass longhorn-snapshot \S+=true/],
  [['longhorn', 'longhorn-snapshot*'], false, undefined],
  [['longhorn*', 'longhorn-snapshot'], true, undefined],
  [['longhorn*', 'longhorn-snapshot'], false, /needs a Longhorn backup target[\s\S]*longhorn \S+class-\n/],
  [['longhorn-snapshot'], false, undefined],
  [[], true, /has no VolumeSnapshotClass/],
])(
  'with the snapshot classes %j, where * is labelled, and a backup target: %s',
  (names, hasTarget, expected) => {
    const classes = names.map((name) =>
      snapshotClassSchema.parse({
        metadata: meta(name.replace('*', ''), {
          labels: name.endsWith('*') ? { 'velero.io/csi-volumesnapshot-class': '' } : {},
        }),
        driver: 'driver.longhorn.io',
        parameters: name.includes('snapshot') ? { type: 'snap' } : {},
      }),
    );
    const lacks = snapshotClassLacks([{ driver: 'driver.longhorn.io' }, {}], classes, hasTarget);
    expect(lacks.map(({ problem, fix }) => `${problem} ${fix}`)).toEqual(
      expected ? [expect.stringMatching(expected)] : [],
    );
  },
);

const schedule = (pattern, status = {}, paused = false) =>
  scheduleSchema.parse({
    metadata: meta('nightly', { creationTimestamp: '2026-03-01T12:00:00Z' }),
    spec: { schedule: pattern, paused, template: { includedNamespaces: ['shop'] } },
    status,
  });

test.each([
  ['0 3 * * *', {}, '2026-03-02T03:00:00Z'],
  ['0 3 * * *', { lastBackup: '2026-03-05T03:00:02Z' }, '2026-03-06T03:00:00Z'],
  [
    '0 3 * * *',
    { lastBackup: '2026-03-05T03:00:02Z', lastSkipped: '2026-03-09T08:00:00Z' },
    '2026-03-10T03:00:00Z',
  ],
  ['CRON_TZ=Europe/Berlin 0 3 * * *', {}, '2026-03-02T02:00:00Z'],
  ['@every 6h0m0s', {}, '2026-03-01T18:00:00Z'],
  ['@midnight', {}, '2026-03-02T00:00:00Z'],
])('the schedule "%s" with %j is next due at %s', (pattern, status, expected) => {
  expect(nextRunOf(schedule(pattern, status))).toBe(Date.parse(expected));
});

test.each([
  ['03:20', schedule('0 3 * * *'), undefined, undefined],
  ['03:40', schedule('0 3 * * *'), undefined, 'The scheduled backup nightly is overdue'],
  ['03:40', schedule('0 3 * * *', {}, true), 'Failed', undefined],
  ['01:00', schedule('0 3 * * *'), 'PartiallyFailed', 'The scheduled backup nightly failed'],
  ['01:00', schedule('0 3 * * *'), 'Completed', undefined],
  [
    '01:00',
    schedule('3 am', { phase: 'FailedValidation' }),
    undefined,
    'The backup schedule nightly never runs',
  ],
])('a schedule is judged at %s (%#)', (time, one, phase, expected) => {
  const last = phase && backupSchema.parse({ metadata: meta('nightly-20260301030000'), status: { phase } });
  const [problem] = backupProblems({
    cluster: 'lab',
    at: Date.parse(`2026-03-02T${time}:00Z`),
    schedules: [{ schedule: one, last }],
  });
  expect(problem?.title).toBe(expected);
});

test.each([
  [{}, 'complete'],
  [{ 'slipway/incomplete': 'true' }, 'failed'],
])('a Completed backup with the annotations %j counts as %s', (annotations, state) => {
  const backup = backupSchema.parse({
    metadata: { ...meta('b'), annotations },
    status: { phase: 'Completed' },
  });
  expect(ofVelero(backup).state).toBe(state);
});
