import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Recent } from '../../src/common/recent.ts';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

/** Each look takes its time, and then gives its answer or fails. */
function recentOf(...looks) {
  return new Recent(async () => {
    const [ms, answer] = looks.shift();
    await new Promise((resolve) => setTimeout(resolve, ms));
    if (!answer) throw new Error('down');
    return [answer];
  });
}

async function timedGet(recent) {
  const startedAt = Date.now();
  let outcome;
  void recent.get().then((items) => {
    outcome = [items, Date.now() - startedAt];
  });
  await vi.advanceTimersByTimeAsync(0);
  while (!outcome) await vi.advanceTimersByTimeAsync(10);
  return outcome;
}

test.each([
  ['a quick look replaces the old answer', [20, 'new'], [['new'], 20]],
  ['a slow look is not waited for', [9000, 'new'], [['old'], 50]],
  ['a failed look keeps the old answer', [20], [['old'], 20]],
])('%s', async (_, second, expected) => {
  const recent = recentOf([300, 'old'], second);
  expect(await timedGet(recent)).toEqual([['old'], 300]);
  expect(await timedGet(recent)).toEqual([['old'], 0]);
  await vi.advanceTimersByTimeAsync(5000);
  expect(await timedGet(recent)).toEqual(expected);
});

test('a first look that hangs is waited for once, not at every keystroke', async () => {
  const recent = recentOf([9000, 'late']);
  expect(await timedGet(recent)).toEqual([[], 1000]);
  expect(await timedGet(recent)).toEqual([[], 0]);
  await vi.advanceTimersByTimeAsync(8000);
  expect(await timedGet(recent)).toEqual([['late'], 0]);
});
