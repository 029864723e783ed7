import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { describeVm, readinessOf } from '../../jobs/runs/lost/state.ts';
import { runnerBefore } from '../../jobs/steps/nix/installed-runner.ts';
import { Unreachable } from '../../src/common/errors.ts';
import { createLog } from '../../src/common/log.ts';
import { Journal } from '../../src/state/journal.ts';
import { RunIndex } from '../../src/state/run-index.ts';
import { actor, stepIs, untilAborted, useEngine } from '../support/engine.ts';

const engine = useEngine();
const redis = () => engine.systems[0].store.redis;
const lostIds = async () => (await engine.client.lost.find()).map(({ id }) => id);

function writeJournal(entries) {
  mkdirSync(join(engine.stateDir, 'journal'), { recursive: true });
  const at = new Date().toISOString();
  const file = join(engine.stateDir, 'journal', `${at.slice(0, 7)}.jsonl`);
  appendFileSync(
    file,
    entries.map((entry) => `${JSON.stringify({ format: 1, at, run: 'r', ...entry })}\n`).join(''),
  );
  return file;
}

async function freshIndex() {
  const index = new RunIndex(engine, new Journal(engine.stateDir, String, createLog('silent', String)));
  await index.catchUp();
  return index;
}

const request = { type: 'request', details: { kind: 'change' } };
const outcome = (text, revision) => ({ type: 'outcome', text, revision });

describe('by the journal', () => {
  test.each([
    ['a change that was asked for', [request], true],
    ['a read', [{ type: 'request' }, { type: 'remote' }], false],
    ["an earlier release's change", [{ type: 'request' }, { type: 'question' }], true],
    ['that, once ended', [{ type: 'question' }, outcome('failed'), { type: 'approval' }], false],
    ['a run that needs attention', [request, outcome('needs-attention', 5)], true],
    ['a run that was not started', [request, outcome('not started')], false],
    [
      'that, had it landed after all',
      [request, outcome('not started'), { type: 'question', revision: 3 }],
      true,
    ],
    [
      'an end that overtook a click',
      [request, outcome('cancelled', 6), { type: 'decision', revision: 5 }],
      false,
    ],
    ['a lost run whose button is pressed', [request, outcome('lost'), { type: 'refusal' }], false],
  ])('whether it is open: %s', async (_, entries, isOpen) => {
    writeJournal(entries);
    expect((await freshIndex()).open.map(({ id }) => id)).toEqual(isOpen ? ['r'] : []);
  });

  test('a long one is read once, few of its runs are kept, and a damaged checkpoint loses nothing', async () => {
    const ended = Array.from({ length: 1000 }, (_, n) =>
      [request, outcome('succeeded', 2)].map((entry) => ({ ...entry, run: `r${n}` })),
    );
    const file = writeJournal([
      request,
      { ...request, run: 'gone' },
      { ...outcome('lost'), run: 'gone' },
      ...ended.flat(),
    ]);
    await freshIndex();
    const checkpoint = join(engine.stateDir, 'run-index.json');
    expect(JSON.parse(readFileSync(checkpoint, 'utf8')).runs).toHaveLength(202);

    const whole = readFileSync(file);
    writeFileSync(file, Buffer.alloc(whole.length, '\n?'));
    const resumed = await freshIndex();
    expect([resumed.open.length, resumed.get('gone').outcome, resumed.takeProblems()]).toEqual([
      1,
      'lost',
      [],
    ]);

    writeFileSync(file, whole);
    writeFileSync(checkpoint, '{"format":1,');
    expect((await freshIndex()).open.map(({ id }) => id)).toEqual(['r']);
  });
});

describe('against Redis', () => {
  test('open runs are lost when it is emptied, ended ones are not, and the worker changes nothing more', async () => {
    await engine.reaches(await engine.confirmed({ steps: () => [] }), 'succeeded');
    const asking = await engine.submit({ steps: () => [] });
    await engine.offers(asking, 'confirm');
    let stopped;
    const act = (step) => {
      stopped = untilAborted(step).catch(() => undefined);
      return untilAborted(step);
    };
    const acting = await engine.confirmed({
      steps: () => [engine.step('a', { act, undo: [engine.step('undo')] }), engine.step('b')],
    });
    await engine.reaches(acting, stepIs('started'));
    await expect.poll(() => stopped !== undefined).toBe(true);
    expect(await lostIds()).toEqual([]);

    await redis().flushall();
    expect(await lostIds()).toEqual([asking, acting]);
    await stopped;
    await engine.client.lost.close(acting, 'lab', 'told');
    expect([await lostIds(), await engine.client.lost.includes(acting)]).toEqual([[asking], true]);
    await engine.reaches(await engine.confirmed({ steps: () => [engine.step('next')] }), 'succeeded');
    expect(engine.effects).toEqual(['next']);
  });

  test('a record that is older than the journal is lost, and its locks are free', async () => {
    const waits = engine.step('a', {
      act: ({ ask }) => ask({ key: 'k', blocks: [], covers: [], choices: [] }),
    });
    const id = await engine.submit({ steps: () => [waits] });
    await engine.offers(id, 'confirm');
    const old = await redis().hgetall(`slipway:run:${id}`);
    await engine.press(id, 'confirm');
    await engine.reaches(id, { prompt: { key: 'main/k' } });
    expect(await lostIds()).toEqual([]);
    await redis().hset(`slipway:run:${id}`, old);
    await expect(
      engine.client.answer(id, { prompt: 1, choice: 'confirm', actor: actor('admin') }),
    ).rejects.toThrow('no longer stored');
    expect([await lostIds(), await redis().hgetall('slipway:locks')]).toEqual([[id], {}]);
  });

  test('a request is not lost while it may be on its way, nor once it has been turned down', async () => {
    engine.settings = { mostOpenRuns: 0, keepMs: 3_600_000 };
    await expect(engine.submit({ steps: () => [] })).rejects.toThrow('the limit');
    writeJournal([request]);
    expect(await lostIds()).toEqual([]);
    engine.skip(10_000);
    expect(await lostIds()).toEqual(['r']);
  });

  test('an end that the journal missed is added to it', async () => {
    const id = await engine.submit({ steps: () => [] });
    await engine.offers(id, 'confirm');
    await engine.client.store.update(id, (run) => void Object.assign(run, { state: 'expired', endedAt: 1 }));
    expect(await lostIds()).toEqual([]);
    expect((await freshIndex()).get(id).outcome).toBe('expired');
  });
});

const history = (runners, unproven) => ({ runners: [...runners].map((runner) => ({ runner })), unproven });

test.each([
  ['the newest', history('cba'), 'c', 'b'],
  ['the oldest', history('cba'), 'a', undefined],
  ['one that its host chose', history('ba'), 'x', 'b'],
  ['a first deploy that was lost', history('', { runner: 'b', replaces: 'a' }), 'b', 'a'],
  ['a lost deploy of an old one', history('cba', { runner: 'b', replaces: 'c' }), 'b', 'c'],
  ['what a deploy was undone to', history('ba', { runner: 'x', replaces: 'b' }), 'b', 'a'],
])('the way back from %s', (_, stored, running, expected) => {
  expect(runnerBefore(stored, running)).toBe(expected);
});

test.each([
  ['False', true, 'now', 'is not Ready'],
  ['True', true, 'now', 'is Ready'],
  ['True', true, 'later', 'has not reported since the boot'],
  ['True', true, undefined, 'last reported Ready'],
  ['True', false, undefined, 'still shows an earlier Ready'],
])('a Node with Ready %s, whose machine is up (%s) in the boot %s', (status, isUp, bootId, expected) => {
  const node = { status: { conditions: [{ type: 'Ready', status }], nodeInfo: { bootID: 'now' } } };
  expect(readinessOf(node, isUp, bootId)).toBe(expected);
});

test.each([
  [new Unreachable('ECONNRESET'), "web can't be seen, since a doesn't answer."],
  [{ isStopped: true }, 'web is not installed.'],
  [{ isStopped: true, current: 'old' }, 'web is stopped.'],
  [{ booted: 'new', isRunning: true }, 'web runs, on a release that has not passed its gates.'],
  [{ booted: 'old', hasJob: true }, 'web is being started or stopped.'],
])('a guest that its host shows as %o', (vm, expected) => {
  expect(describeVm({ name: 'web', host: 'a' }, vm, 'new')).toBe(expected);
});
