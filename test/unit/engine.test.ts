import { describe, expect, test } from 'vitest';
import { plainText } from '../../src/common/blocks.ts';
import { Refusal, Unreachable } from '../../src/common/errors.ts';
import { auditCall } from '../../src/common/remote-calls.ts';
import { done, requeueAfter, retry, retryThenRefuse } from '../../src/runs/api/index.ts';
import { Claim } from '../../src/runs/engine/claim.ts';
import { decodeRun } from '../../src/runs/store/formats.ts';
import { Disowned } from '../../src/runs/store/store.ts';
import { actor, consent, stepIs, untilAborted, useEngine } from '../support/engine.ts';

const engine = useEngine();

const failing = (id, rest) => engine.failing(id, rest);
const hanging = (id, rest) => engine.step(id, { act: untilAborted, ...rest });

describe('a confirmation', () => {
  test('comes before any step, and counts once however many click', async () => {
    const id = await engine.submit({ steps: () => [engine.step('a')] });
    const { prompt } = await engine.reaches(id, 'waiting');
    expect(engine.effects).toEqual([]);
    const click = () =>
      engine.client.answer(id, { prompt: prompt.number, choice: 'confirm', actor: actor('operator') });
    const clicks = await Promise.allSettled(Array.from({ length: 20 }, click));
    expect(clicks.filter(({ status }) => status === 'fulfilled')).toHaveLength(1);
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['a']);
  });

  test('is asked again if what it was bound to has changed', async () => {
    let uid = 'first';
    const id = await engine.submit({ observe: async () => uid, steps: (seen) => [engine.step(seen)] });
    await engine.reaches(id, 'waiting');
    uid = 'second';
    await engine.press(id, 'confirm');
    const { prompt } = await engine.reaches(id, { prompt: { number: 2 } });
    expect(plainText(prompt.blocks)).toContain('Things have changed');
    expect(engine.effects).toEqual([]);
    await engine.press(id, 'confirm');
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['second']);
  });

  test('for adjacent irreversible steps is one, typed, by an admin, after which nothing can cancel', async () => {
    const shared = { effect: 'irreversible', consent: consent() };
    let isOver = false;
    const id = await engine.confirmed({
      steps: () => [
        engine.step('a', shared),
        engine.step('b', {
          ...shared,
          timeoutMs: 60_000,
          act: async () => (isOver ? done() : retry('busy')),
        }),
      ],
    });
    await expect(engine.press(id, 'confirm', { by: actor('operator'), typed: 'disk' })).rejects.toThrow(
      'needs the admin role',
    );
    await expect(engine.press(id, 'confirm', { typed: 'dusk' })).rejects.toThrow('Nothing was confirmed');
    await engine.press(id, 'confirm', { typed: 'Disk ' });
    await engine.reaches(id, stepIs('started', 1));
    await expect(engine.client.cancel(id, actor('admin'))).rejects.toThrow('point of no return');
    isOver = true;
    expect(await engine.reaches(id, 'succeeded')).toMatchObject({ promptCount: 2 });
  });

  test('that expires later in a run leaves it parked, and can be asked again', async () => {
    const id = await engine.confirmed({
      steps: () => [engine.step('a'), engine.step('b', { effect: 'irreversible', consent: consent() })],
    });
    await engine.reaches(id, { prompt: { number: 2 } });
    engine.skip(60_000);
    const { prompt } = await engine.reaches(id, { state: 'waiting', prompt: { kind: 'lapsed' } });
    expect(plainText(prompt.blocks)).toMatch(/Done\n• a\n\nNot done\n• b/);
    await expect(
      engine.client.answer(id, { prompt: 2, choice: 'confirm', actor: actor('admin'), typed: 'disk' }),
    ).rejects.toThrow('expired');
    await engine.press(id, 'again');
    await engine.press(id, 'confirm', { typed: 'disk' });
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['a', 'b']);
  });
});

describe('a step', () => {
  test('that is already done is not done again', async () => {
    const id = await engine.confirmed({
      steps: () => [engine.step('a', { isDone: async () => true })],
    });
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual([]);
  });

  test('whose call timed out looks at the world before it tries again', async () => {
    const act = async () => {
      engine.effects.push('sent');
      throw new Unreachable('timed out');
    };
    const id = await engine.confirmed({
      steps: () => [engine.step('a', { act, isDone: async () => engine.effects.length > 0 })],
    });
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['sent']);
  });

  test('that says "not yet" for too long fails with its last reason', async () => {
    const id = await engine.confirmed({
      steps: () => [
        engine.step('a', { act: async () => retry(engine.skip(1000) ?? 's3cret-value is cold') }),
      ],
    });
    expect((await engine.reaches(id, 'failed')).result.reason).toBe('[redacted] is cold (waited 1s)');
  });

  test('that waits long parks the job, so that more runs than workers can wait', async () => {
    const steps = () => [engine.step('a', { act: async () => requeueAfter('watching', 60_000) })];
    const ids = [];
    for (let n = 0; n < 12; n += 1) ids.push(await engine.confirmed({ steps }));
    for (const id of ids) await engine.reaches(id, { activity: 'watching' });
    await engine.client.cancel(ids[0], actor('operator'));
    await engine.reaches(ids[0], 'cancelled');
  });

  test('is left at a shutdown and taken up by the next worker, without repeating earlier ones', async () => {
    let isFirstWorker = true;
    const id = await engine.confirmed({
      steps: () => [engine.step('a'), isFirstWorker ? hanging('b') : engine.step('b')],
    });
    await engine.reaches(id, stepIs('started', 1));
    await engine.systems.pop().close();
    isFirstWorker = false;
    await engine.open();
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['a', 'b']);
  });
});

describe('recovery', () => {
  const undoable = (step) => ({ ...step, undo: [engine.step(`undo-${step.id}`)] });

  test('undoes what had begun, and the report says what', async () => {
    const id = await engine.confirmed({
      steps: () => [engine.step('a'), failing('b'), engine.step('c')].map(undoable),
    });
    const { report } = await engine.reaches(id, 'rolled-back');
    expect(engine.effects).toEqual(['a', 'undo-b', 'undo-a']);
    expect(plainText(report.blocks)).toBe(
      'boom\n\nDone\n• a\n\nBegun, not finished\n• b\n\nPut back\n• undo-b\n• undo-a\n\nNot done\n• c',
    );
  });

  test('runs on a cancel, which interrupts the step', async () => {
    const id = await engine.confirmed({ steps: () => [undoable(hanging('a'))] });
    await engine.reaches(id, stepIs('started'));
    await engine.client.cancel(id, actor('operator'));
    await engine.reaches(id, 'cancelled');
    expect(engine.effects).toEqual(['undo-a']);
  });

  test("has nothing to do after a guard's refusal", async () => {
    const guard = () => Promise.reject(new Refusal('no'));
    const id = await engine.confirmed({
      steps: () => [undoable(engine.step('a', { guard }))],
    });
    expect(plainText((await engine.reaches(id, 'refused')).report.blocks)).toContain('Nothing was changed');
  });

  test('that fails needs attention, and carries on when resumed', async () => {
    let isFixed = false;
    const id = await engine.confirmed({
      steps: () => [failing('a', { undo: [isFixed ? engine.step('undo') : failing('undo')] })],
    });
    await engine.reaches(id, 'needs-attention');
    isFixed = true;
    await expect(engine.client.resume(id, actor('viewer'))).rejects.toThrow('needs the operator role');
    await engine.client.resume(id, actor('operator'));
    await engine.reaches(id, 'rolled-back');
    expect(engine.effects).toEqual(['undo']);
  });

  test('is not tried past the point of no return', async () => {
    const id = await engine.confirmed({
      steps: () => [engine.step('a', { commits: true }), failing('b')].map(undoable),
    });
    await engine.reaches(id, 'needs-attention');
    expect(engine.effects).toEqual(['a']);
  });
});

describe('locks', () => {
  test('are taken after the confirmation, and the next runs queue in order and say behind whom', async () => {
    const [first, second, third] = [
      await engine.submit({ steps: () => [hanging('a')] }),
      await engine.submit({ steps: () => [engine.step('b')] }),
      await engine.submit({ steps: () => [engine.step('c')] }),
    ];
    await engine.press(first, 'confirm');
    await engine.reaches(first, stepIs('started'));
    for (const id of [third, second]) {
      await engine.press(id, 'confirm');
      await engine.reaches(id, { state: 'queued', queuedBehind: first });
    }
    expect(engine.effects).toEqual([]);
    await engine.client.cancel(first, actor('operator'));
    await engine.reaches(second, 'succeeded');
    expect(engine.effects).toEqual(['c', 'b']);
  });

  test('stay with a run that needs attention, until an admin takes over', async () => {
    const stuck = await engine.submit({ steps: () => [failing('a', { undo: [failing('undo')] })] });
    await engine.press(stuck, 'confirm');
    await engine.reaches(stuck, 'needs-attention');
    const next = await engine.submit({ steps: () => [engine.step('b')] });
    await engine.press(next, 'confirm');
    await expect(engine.press(next, 'take-over', { by: actor('operator') })).rejects.toThrow(
      'needs the admin role',
    );
    expect(engine.effects).toEqual([]);
    await engine.press(next, 'take-over');
    await engine.reaches(next, 'succeeded');
    await engine.reaches(stuck, 'cancelled');
  });
});

describe('the store', () => {
  test('refuses writes, locks and fencing numbers to a worker that no longer owns the run', async () => {
    const id = await engine.submit({ steps: () => [] });
    await engine.reaches(id, 'waiting');
    const { store } = engine.systems[0];
    const stale = await Claim.take(store, id);
    const earlier = await stale.nextFence();
    const current = await Claim.take(store, id);
    for (const attempt of [
      stale.write((run) => Object.assign(run, { state: 'failed' })),
      stale.takeLocks(['x']),
      stale.nextFence(),
    ].map((promise) => promise.catch((error) => error))) {
      expect(await attempt).toBeInstanceOf(Disowned);
    }
    expect(await current.nextFence()).toBeGreaterThan(earlier);
  });

  test('starts one run for a request that arrives twice', async () => {
    const ids = [
      await engine.submit({ steps: () => [] }, { requestId: 'same' }),
      await engine.submit({ steps: () => [] }, { requestId: 'same' }),
    ];
    expect(ids[1]).toBe(ids[0]);
    expect(await engine.client.store.recentChanges(10)).toHaveLength(1);
  });

  test('drops a write that lands after its sender gave up', async () => {
    const id = await engine.submit({ steps: () => [] });
    const { store } = engine.client;
    await expect(
      store.create({ ...(await store.get(id)), id: 'late' }, 'late', Date.now() - 1),
    ).rejects.toThrow('too late');
    expect(await store.get('late')).toBeUndefined();
  });

  test('refuses a record in a newer format', () => {
    expect(() => decodeRun('abc', '{"format":3,"id":"abc"}')).toThrow('Upgrade Slipway');
  });

  test('stops a run that began with a later version of its runbook', async () => {
    const id = await engine.submit({ steps: () => [engine.step('a')] }, { runbookVersion: 2 });
    expect((await engine.reaches(id, 'failed')).result.reason).toContain('version 2');
    expect(engine.effects).toEqual([]);
  });
});

describe('the rules that no runbook can opt out of', () => {
  test('a change needs a confirmed plan', async () => {
    const id = await engine.submit({ plan: undefined, steps: () => [engine.step('a')] });
    expect((await engine.reaches(id, 'failed')).result.reason).toContain('no plan has shown');
    expect(engine.effects).toEqual([]);
  });

  test("a step that claims only to read can't send a change", async () => {
    const act = () =>
      auditCall({ system: 'etcd', target: 'x', command: 'member remove 1', changes: true }).then(() =>
        done(),
      );
    const id = await engine.confirmed({ steps: () => [engine.step('a', { effect: 'read', act })] });
    expect((await engine.reaches(id, 'failed')).result.reason).toContain('outside a changing step');
  });

  test('a freeze pauses a run before its next change, and the run goes on afterwards', async () => {
    const freezing = engine.step('a', {
      act: () => engine.freeze().then(() => done()),
    });
    const id = await engine.confirmed({ steps: () => [freezing, engine.step('b')] });
    await engine.reaches(id, { activity: '⏸ Paused. someone has frozen lab: holidays' });
    expect(engine.effects).toEqual([]);
    await engine.unfreeze();
    await engine.reaches(id, 'succeeded');
  });

  test('a freeze never holds back a rollback', async () => {
    const act = () => engine.freeze().then(() => Promise.reject(new Error('boom')));
    await engine.reaches(
      await engine.confirmed({
        steps: () => [engine.step('a', { act, undo: [engine.step('undo')] })],
      }),
      'rolled-back',
    );
    expect(engine.effects).toEqual(['undo']);
  });

  test.each([
    ['off', [false, false]],
    ['irreversible', [false, true]],
    ['all', [true, true]],
  ])(
    'with the two-person rule %s, the requester is turned away at the plan and the typed confirmation: %j',
    async (twoPerson, expected) => {
      engine.config.clusters.lab.twoPerson = twoPerson;
      const [requester, other] = ['one', 'two'].map((name) => ({ ...actor('admin', name), via: 'discord' }));
      const id = await engine.submit(
        { steps: () => [engine.step('a', { effect: 'irreversible', consent: consent() })] },
        { requester },
      );
      const isTurnedAway = () =>
        engine.press(id, 'confirm', { by: requester, typed: 'disk' }).then(
          () => false,
          () => engine.press(id, 'confirm', { by: other, typed: 'disk' }).then(() => true),
        );
      expect([await isTurnedAway(), await isTurnedAway()]).toEqual(expected);
      await engine.reaches(id, 'succeeded');
    },
  );

  test('beyond the limit of open runs, a new one is refused, but a harmless one is not', async () => {
    engine.settings = { mostOpenRuns: 2 };
    const [first] = [await engine.submit({ steps: () => [] }), await engine.submit({ steps: () => [] })];
    await expect(engine.submit({ steps: () => [] })).rejects.toThrow(
      '2 changing runs are open, which is the limit',
    );
    await engine.submit({ steps: () => [] }, { harmless: true });
    await engine.press(first, 'cancel');
    await engine.reaches(first, 'cancelled');
    await engine.reaches(await engine.submit({ steps: () => [] }), 'waiting');
  });

  test('a run is forgotten after its retention, and the journal keeps it', async () => {
    engine.settings = { keepMs: 200 };
    const id = await engine.confirmed({ steps: () => [engine.step('a')] });
    await engine.reaches(id, 'succeeded');
    await expect.poll(() => engine.client.store.get(id)).toBeUndefined();
    const types = [];
    for await (const { type } of engine.journal.read({ run: id })) types.push(type);
    expect(types.sort()).toEqual(['approval', 'intent', 'outcome', 'question', 'request', 'step']);
  });

  test('a run whose runbook changed version halfway needs attention, with an account of what it did', async () => {
    const id = await engine.confirmed({ steps: () => [engine.step('a'), hanging('b')] });
    await engine.reaches(id, stepIs('started', 1));
    await engine.systems.pop().close();
    engine.runbooks[0].version = 2;
    await engine.open();
    expect(plainText((await engine.reaches(id, 'needs-attention')).report.blocks)).toMatch(
      /version 1[\s\S]*Done\n• a/,
    );
  });
});

test('a guard that says "retry, then refuse" gets its seconds, however long the step has waited already', async () => {
  const tries = [
    () => retry(engine.skip(21_000) ?? 'slow'),
    () => retryThenRefuse(new Refusal('an election')),
  ];
  const guard = async () => tries.shift()?.();
  const id = await engine.confirmed({ steps: () => [engine.step('a', { guard, timeoutMs: 60_000 })] });

  await engine.reaches(id, 'succeeded');
  expect(engine.effects).toEqual(['a']);
});

test.each([
  ['no JSON', '{"format', 'is damaged.'],
  ['a field of the wrong type', '{"format":2,"id":7}', 'is damaged, at id'],
])('a record with %s is named as damaged', (_, json, message) => {
  expect(() => decodeRun('abc', json)).toThrow(`The record of run abc in Redis ${message}`);
});
