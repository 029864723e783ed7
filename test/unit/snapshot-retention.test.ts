import fc from 'fast-check';
import { expect, test } from 'vitest';
import { HOUR } from '../../src/common/time.ts';
import { configSchema } from '../../src/config/schema.ts';
import { expiredSnapshots } from '../../src/snapshots/folder.ts';

const NOON = Date.parse('2026-03-20T12:00:00Z');
const aged = (hours) => hours.map((age) => ({ age, takenAt: NOON - age * HOUR }));
const usual = { keep: 10, keepFor: 24 * HOUR, keepDays: 7 };
const countAlone = { keep: 1, keepFor: 0, keepDays: 0 };

test.each([
  ['ten in a row delete no older backup', usual, [...Array(10).fill(0), 6, 30, 54, 200], []],
  ['the count alone', { ...countAlone, keep: 2 }, [0, 1, 2, 30], [2, 30]],
  ['any order', countAlone, [5, 0, 2], [2, 5]],
  ['younger than keepFor', { ...countAlone, keepFor: 3 * HOUR }, [0, 2.9, 3, 4], [3, 4]],
  ['the newest of each day', { ...countAlone, keepDays: 2 }, [0, 13, 14, 37, 38, 61], [14, 38, 61]],
  ['today is not one of the days', { ...countAlone, keepDays: 1 }, [0, 1, 12, 12.1], [1, 12]],
  ['days with none do not count', { ...countAlone, keepDays: 2 }, [0, 500, 900, 2000], [2000]],
  ['a day in the future does not count', { ...countAlone, keepDays: 1 }, [-50, -25, 13], [-25]],
  ['none at all', usual, [], []],
])('%s', (_, retention, hours, expired) => {
  expect(expiredSnapshots(aged(hours), retention, NOON).map(({ age }) => age)).toEqual(expired);
});

test('a burst of new snapshots costs no recent one and no day, and a second pruning finds nothing', () => {
  const retentions = fc.record({
    keep: fc.integer({ min: 1, max: 5 }),
    keepFor: fc.nat(48).map((hours) => hours * HOUR),
    keepDays: fc.nat(5),
  });
  const days = (snapshots, most) =>
    [...new Set(snapshots.map(({ takenAt }) => new Date(takenAt).toISOString().slice(0, 10)))]
      .filter((day) => day < '2026-03-20')
      .sort()
      .reverse()
      .slice(0, most);
  fc.assert(
    fc.property(
      fc.array(fc.nat(300), { maxLength: 40 }),
      fc.nat(20),
      retentions,
      (hours, burst, retention) => {
        const all = aged([...hours, ...Array(burst).fill(0)]);
        const expired = expiredSnapshots(all, retention, NOON);
        const kept = all.filter((snapshot) => !expired.includes(snapshot));
        expect(kept.length).toBeGreaterThanOrEqual(Math.min(all.length, retention.keep));
        expect(expired.filter(({ age }) => age * HOUR < retention.keepFor)).toEqual([]);
        expect(days(kept, retention.keepDays)).toEqual(days(all, retention.keepDays));
        expect(expiredSnapshots(kept, retention, NOON)).toEqual([]);
      },
    ),
    { seed: 20261226, numRuns: 300 },
  );
});

test.each([
  [{}, usual],
  [{ keepFor: '3d' }, { keepFor: 72 * HOUR }],
  [{ keep: 1, keepFor: 0, keepDays: 0 }, countAlone],
  [{ keepFor: '0' }, { keepFor: 0 }],
  [{ keepFor: '0h' }, { keepFor: 0 }],
])('the config %j is read', (snapshots, expected) => {
  const { clusters } = configSchema({ folder: '.', env: {}, secrets: [] }).parse({
    clusters: { lab: { kubeconfig: 'kubeconfig', etcd: { snapshots } } },
  });
  expect(clusters.lab.etcd.snapshots).toMatchObject(expected);
});
