import { describe, expect, test } from 'vitest';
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

test('a read shares the look of an identical one that began within a second, and is not over', async () => {
  const reads = new SharedReads();
  let looks = 0;
  const ask = (input, runbook = 'status') => {
    const look = async () => ++looks;
    return reads.answer({ runbook, input }, look);
  };
  const early = [ask('a'), ask('a'), ask('b'), ask('a', 'health')];
  engine.skip(1000);
  expect(await Promise.all([...early, ask('a')])).toEqual([1, 1, 2, 3, 4]);
  expect(await ask('a')).toBe(5);
});
