import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { pause } from '../../src/common/time.ts';
import { SharedReads } from '../../src/runs/engine/shared-reads.ts';
import { untilAborted, useEngine } from '../support/engine.ts';

const engine = useEngine();

describe('a head start', () => {
  function submit(request) {
    const headStart = (context) => {
      engine.effects.push('began');
      return untilAborted(context).finally(() => engine.effects.push('ended'));
    };
    return engine.submit({ headStart, steps: () => [engine.step('act')] }, request);
  }

  test('begins once while the plan waits, holds up no step, and ends with the run', async () => {
    const id = await submit();
    await engine.offers(id, 'confirm');
    expect(engine.effects).toEqual(['began']);
    await engine.press(id, 'confirm');
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['began', 'act', 'ended']);
  });

  test('ends with a cancel', async () => {
    const id = await submit();
    await engine.press(id, 'cancel');
    await engine.reaches(id, 'cancelled');
    expect(engine.effects).toEqual(['began', 'ended']);
  });

  test('is not made by a dry run, or in a frozen cluster', async () => {
    await engine.reaches(await submit({ dryRun: true }), 'succeeded');
    await engine.freeze();
    await engine.reaches(await submit(), 'refused');
    expect(engine.effects).toEqual([]);
  });

  test('that fails is left to the steps', async () => {
    const headStart = () => Promise.reject(new Error('boom'));
    await engine.reaches(
      await engine.confirmed({ headStart, steps: () => [engine.step('act')] }),
      'succeeded',
    );
    expect(engine.effects).toEqual(['act']);
  });
});

test('reads that find an identical one under way share the next look, a second after it', async () => {
  vi.useFakeTimers({ now: 0 });
  onTestFinished(() => vi.useRealTimers());
  const reads = new SharedReads();
  const look = async () => {
    const beganAt = Date.now();
    await pause(300);
    return beganAt;
  };
  const ask = (at, input = 'lab') => pause(at).then(() => reads.answer({ runbook: 'status', input }, look));
  const answers = [ask(0), ask(100), ask(100, 'other'), ask(900), ask(1100), ask(2400), ask(2800)];
  await vi.runAllTimersAsync();
  expect(await Promise.all(answers)).toEqual([0, 1000, 100, 1000, 2000, 2400, 2800]);
});
