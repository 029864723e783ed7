import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { alternate, breakdownOf, medianBreakdown } from '../../bench/measurement.ts';
import { describeResult, resultOf } from '../../bench/report.ts';
import { median, percentile, summarise } from '../../bench/statistics.ts';

const upTo = (count) => Array.from({ length: count }, (_, index) => count - index);

describe('statistics', () => {
  test.each([
    [[7], 7],
    [[3, 1], 2],
    [[10, 9, 100], 10],
    [[1, 2, 4, 1000], 3],
  ])('the median of %j is %d', (samples, expected) => expect(median(samples)).toBe(expected));

  test.each([
    [1, 99, 1],
    [10, 99, 10],
    [100, 99, 99],
    [200, 99, 198],
    [201, 99, 199],
    [100, 7, 7],
    [10, 0, 1],
    [10, 100, 10],
  ])('of 1 to %d, percentile %d is %d', (count, percent, expected) =>
    expect(percentile(upTo(count), percent)).toBe(expected),
  );

  test('no samples is an error, not a zero', () =>
    expect(() => summarise([])).toThrow('Nothing was measured'));

  test('a summary is in order, whatever order the samples are in', () => {
    const property = fc.property(fc.array(fc.integer(), { minLength: 1 }), (samples) => {
      const summary = summarise(samples);
      const figures = [summary.least, summary.median, summary.p99, summary.most];
      expect(figures).toEqual(figures.toSorted((a, b) => a - b));
      expect(summarise(samples.toReversed())).toEqual(summary);
    });
    fc.assert(property, { seed: 1 });
  });
});

describe('a target', () => {
  const beside = { name: 'peer', samples: [90, 100, 500] };

  test.each([
    ['a ratio at its limit', { samples: [1, 50, 900], beside, target: { ratio: 0.5 } }, true],
    ['a ratio over it', { samples: [1, 51, 52], beside, target: { ratio: 0.5 } }, false],
    ['a ratio with no peer', { samples: [1], target: { ratio: 0.5 } }, false],
    ['a value at its limit', { samples: [140], beside, target: { value: 140 } }, true],
    ['a value over it', { samples: [140.1], target: { value: 140 } }, false],
    ['a slow tail', { samples: [1, 1, 200], statistic: 'p99', target: { value: 150 } }, false],
    ['one bad round', { samples: [0, 0, 1], statistic: 'most', target: { value: 0 } }, false],
    ['no target', { samples: [1], beside }, undefined],
  ])('%s', (_, row, met) => expect(resultOf({ work: 'Work', unit: 'ms', ...row }).met).toBe(met));

  test('that is missed says so, with the spread and the ratio', () => {
    const row = { work: 'Drain', unit: 'ms', samples: [80, 95.5, 2500], beside, target: { ratio: 0.25 } };
    expect(describeResult(resultOf(row)).split('\n')).toEqual([
      'Drain',
      '  Slipway, median: 95.5 ms (80.0 ms to 2.50 s, n=3)',
      '  peer: 100 ms (90.0 ms to 500 ms, n=3)',
      '  ratio: 0.955×',
      '  target: at most 0.25×, MISSED',
    ]);
  });
});

test('the contenders take turns at going first', async () => {
  let turn = 0;
  const next = async () => turn++;
  expect(await alternate(3, next, next)).toEqual([
    [0, 3, 4],
    [1, 2, 5],
  ]);
});

test('a profile adds up the stages that come round again', () => {
  const marks = Object.entries({ 110: 'drain', 130: 'boot', 135: 'drain' }).map(([at, name]) => ({
    name,
    at: +at,
  }));
  expect(breakdownOf(100, marks)).toEqual({ drain: 15, boot: 20 });
  expect(medianBreakdown([{ drain: 1 }, { drain: 9, boot: 4 }, { drain: 2 }])).toEqual({ drain: 2, boot: 0 });
});
