import { describe, expect, test } from 'vitest';
import { plainText } from '../../src/common/blocks.ts';
import { Refusal } from '../../src/common/errors.ts';
import { auditCall } from '../../src/common/remote-calls.ts';
import { done, losses, retryThenRefuse } from '../../src/runs/api/index.ts';
import { actor, consent, plan, stepIs, untilAborted, useEngine } from '../support/engine.ts';

const engine = useEngine();

const theHost = () => [{ machine: 'shared' }];
const sending = (call, rest) =>
  engine.step('send', {
    act: () =>
      auditCall({ system: 'ssh', target: 'shared', command: 'x', changes: true, ...call }).then(() => done()),
    ...rest,
  });
const reasonOf = async (id, state) => (await engine.reaches(id, state)).result.reason;
const textOf = ({ blocks }) => plainText(blocks);

describe('what a run touches', () => {
  test.each([
    ['a guest', [{ machine: 'web' }], ['lab'], ['cluster:lab', 'host:shared']],
    ['a shared host', theHost(), ['lab', 'other'], ['cluster:lab', 'cluster:other', 'host:shared']],
    ['a namespace', [{ cluster: 'lab', namespace: 'shop' }], ['lab'], ['namespace:lab/shop']],
  ])('gives %s its clusters and locks', async (_, touches, clusters, locks) => {
    const id = await engine.submit({ touches: () => touches, steps: () => [] });
    expect((await engine.reaches(id, 'waiting')).scope).toMatchObject({ clusters, locks });
  });

  test.each([
    [
      'read-only',
      () => Object.assign(engine.config.clusters.other, { allowChanges: false }),
      {},
      'other is read-only',
    ],
    ['frozen', () => engine.freeze('other'), {}, 'has frozen other'],
    ['not theirs', () => {}, { requester: actor('admin', 'one', ['lab']) }, 'role on other'],
  ])('refuses it if another cluster on the host is %s', async (_, arrange, request, reason) => {
    await arrange();
    const id = await engine.submit({ touches: theHost, steps: () => [engine.step('a')] }, request);
    expect(await reasonOf(id, 'refused')).toContain(reason);
  });

  test('sets who may press, cancel and resume', async () => {
    const local = actor('admin', 'local', ['lab']);
    const id = await engine.submit({
      touches: theHost,
      steps: () => [engine.failing('a', { commits: true })],
    });
    await expect(engine.press(id, 'confirm', { by: local })).rejects.toThrow('role on other');
    await expect(engine.client.cancel(id, local)).rejects.toThrow('role on other');
    await engine.press(id, 'confirm');
    await engine.reaches(id, 'needs-attention');
    await expect(engine.client.resume(id, local)).rejects.toThrow('role on other');

    const next = await engine.submit({ steps: () => [engine.step('b')] });
    await engine.press(next, 'confirm', { by: local });
    await expect(engine.press(next, 'take-over', { by: local })).rejects.toThrow('role on other');
  });

  test('takes the strictest two-person rule, also one that came after the question', async () => {
    const [one, two] = ['one', 'two'].map((name) => ({ ...actor('admin', name), via: 'discord' }));
    const id = await engine.submit({ touches: theHost, steps: () => [engine.step('a')] }, { requester: one });
    await engine.reaches(id, 'waiting');
    engine.config.clusters.other.twoPerson = 'all';
    await engine.press(id, 'confirm', { by: one });
    await expect(engine.press(id, 'confirm', { by: one })).rejects.toThrow('two-person rule');
    expect(engine.effects).toEqual([]);
    await engine.press(id, 'confirm', { by: two });
    await engine.reaches(id, 'succeeded');
  });

  test('keeps all its locks when a later phase asks again', async () => {
    const id = await engine.start(async (run) => {
      await run.phase({
        id: 'all',
        observe: async () => null,
        touches: theHost,
        plan: () => plan(),
        steps: () => [],
      });
      const steps = () => [engine.step('a', { act: untilAborted })];
      await run.phase({
        id: 'one',
        observe: async () => null,
        touches: () => [{ cluster: 'lab' }],
        plan: () => plan(),
        steps,
      });
    });
    await engine.press(id, 'confirm');
    await engine.press(id, 'confirm');
    await engine.reaches(id, { phases: [{}, { status: 'running' }] });
    const next = await engine.submit(
      { touches: () => [{ cluster: 'other' }], steps: () => [] },
      { cluster: 'other' },
    );
    await engine.press(next, 'confirm');
    await engine.reaches(next, { queuedBehind: id });
  });

  test.each([
    ['on a machine', {}, {}, 'A change on shared, which no plan has touched'],
    [
      'in a cluster',
      { system: 'kubernetes', cluster: 'other' },
      {},
      'A change on other, which no plan has touched',
    ],
    ['that disrupts', { system: 'etcd', cluster: 'lab', disrupts: true }, {}, 'its step has not declared'],
    ['by a guard', { system: 'etcd', cluster: 'lab' }, { guard: ({ ticket }) => ticket() }, 'only looking'],
    ['to a host', {}, { disrupts: { action: 'restart', host: { name: 'shared' } } }, 'would disrupt shared'],
  ])('turns down an undeclared change %s', async (_, call, rest, reason) => {
    expect(
      await reasonOf(await engine.confirmed({ steps: () => [sending(call, rest)] }), 'failed'),
    ).toContain(reason);
  });

  test("keeps a dry run from running a new system's code on a host whose other cluster is frozen", async () => {
    await engine.freeze('other');
    const observe = () =>
      auditCall({ system: 'ssh', target: 'shared', command: 'x', changes: false, stages: true });
    expect(
      await reasonOf(await engine.submit({ observe, steps: () => [] }, { dryRun: true }), 'refused'),
    ).toContain('frozen other');
  });
});

describe('a freeze', () => {
  test('stops a step between two of its changes, even if the step swallows the error', async () => {
    const change = () =>
      auditCall({ system: 'etcd', target: 'x', cluster: 'lab', command: 'x', changes: true });
    const act = async () => {
      if (engine.effects.length === 0)
        await change()
          .then(() => engine.effects.push('first'))
          .then(() => engine.freeze());
      await change().then(() => engine.effects.push('second'), String);
      return done();
    };
    const id = await engine.confirmed({
      steps: () => [engine.step('a', { act, carriesOn: 'Harvester goes on.' })],
    });
    await engine.reaches(id, { activity: expect.stringMatching(/Paused[\s\S]*Harvester goes on/) });
    expect(engine.effects).toEqual(['first']);
    await engine.unfreeze();
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['first', 'second']);
  });

  test('holds no step that makes things safe, skips housekeeping, and splits no irreversible steps', async () => {
    const forGood = { effect: 'irreversible', consent: consent(), destroys: [] };
    const id = await engine.confirmed({
      steps: () => [
        engine.step('a', { ...forGood, act: () => engine.freeze().then(() => done()) }),
        engine.step('b', forGood),
        engine.step('prune', { effect: 'read', skipIfFrozen: true }),
      ],
    });
    await engine.press(id, 'confirm', { typed: 'disk' });
    await engine.reaches(id, 'succeeded');
    await engine.unfreeze();
    const freezing = engine.step('c', { act: () => engine.freeze().then(() => done()) });
    await engine.reaches(
      await engine.confirmed({ steps: () => [freezing, engine.step('disarm', { makesSafe: true })] }),
      'succeeded',
    );
    expect(engine.effects).toEqual(['b', 'disarm']);
  });
});

describe('an approval expires', () => {
  test('in the queue, so a plan is not carried out a week later', async () => {
    const first = await engine.submit({ steps: () => [engine.step('a', { act: untilAborted })] });
    await engine.press(first, 'confirm');
    await engine.reaches(first, stepIs('started'));
    const id = await engine.submit({ steps: () => [engine.step('b')] });
    await engine.press(id, 'confirm');
    await engine.reaches(id, { queuedBehind: first });
    engine.skip(7 * 86_400_000);
    await engine.client.cancel(first, actor('admin'));
    expect(textOf(await engine.offers(id, 'confirm'))).toContain('has expired');
    expect(engine.effects).toEqual([]);
  });

  test('under a long freeze, and is typed again if it was typed', async () => {
    const steps = () => [
      engine.step('a', { act: () => engine.freeze().then(() => done()) }),
      engine.step('b'),
    ];
    const id = await engine.submit({ plan: () => plan({ downtimeIn: ['lab'] }), steps });
    await engine.press(id, 'confirm', { typed: 'lab' });
    await engine.reaches(id, { activity: expect.stringContaining('Paused') });
    engine.skip(61_000);
    await engine.reaches(id, { answers: { 'main/plan': { isExpired: true } } });
    await engine.unfreeze();
    expect(textOf(await engine.offers(id, 'confirm'))).toMatch(/Carry on[\s\S]*Next: b/);
    await expect(engine.press(id, 'confirm')).rejects.toThrow('Nothing was confirmed');
    await engine.press(id, 'confirm', { typed: 'lab' });
    await engine.reaches(id, 'succeeded');
  });

  test('at a resume, which looks again, asks an admin again, and is held by a read-only cluster', async () => {
    let isFixed = false;
    const forGood = (name) => ({
      effect: 'irreversible',
      consent: consent(),
      destroys: losses('Erased', [name]),
    });
    const id = await engine.confirmed({
      steps: () => [
        engine.step('a', forGood('sda')),
        isFixed ? engine.step('b', forGood('sdb')) : engine.failing('b', forGood('sdb')),
      ],
    });
    await engine.press(id, 'confirm', { typed: 'disk' });
    await engine.reaches(id, 'needs-attention');
    isFixed = true;
    const resume = () => engine.client.resume(id, actor('operator'));

    engine.config.clusters.lab.allowChanges = false;
    await resume();
    expect(await reasonOf(id, 'needs-attention')).toContain('read-only');
    engine.config.clusters.lab.allowChanges = true;
    await resume();
    expect(textOf(await engine.offers(id, 'confirm'))).toMatch(/Erased:\n• sdb$/);
    await engine.press(id, 'leave');
    expect(await reasonOf(id, 'needs-attention')).toContain('leave things as they are');
    await resume();
    await expect(engine.press(id, 'confirm', { by: actor('operator'), typed: 'disk' })).rejects.toThrow(
      'admin role',
    );
    expect(engine.effects).toEqual(['a']);
    await engine.press(id, 'confirm', { typed: 'disk' });
    await engine.reaches(id, 'succeeded');
  });
});

test.each([
  ['for what it showed', () => ['a'], 2],
  ['for nothing that came since', () => ['a', 'b'], 3],
  ['for a while only', () => engine.skip(61_000) ?? ['a'], 3],
])('an answer holds %s', async (_, afterwards, promptCount) => {
  let now = () => ['a'];
  async function act({ answerTo, ask }) {
    const covers = now();
    if (answerTo('skip', covers)) return done();
    return await ask({
      key: 'skip',
      covers,
      blocks: covers,
      choices: [{ id: 'go-on', label: 'Go on', style: 'danger' }],
    });
  }
  const id = await engine.confirmed({ steps: () => [engine.step('a', { effect: 'read', act })] });
  await engine.offers(id, 'go-on');
  now = afterwards;
  await engine.press(id, 'go-on');
  await engine.reaches(id, { promptCount, state: promptCount === 2 ? 'succeeded' : 'waiting' });
});

describe('what a step destroys', () => {
  const volumes = (n) =>
    losses(
      'Deleted',
      Array.from({ length: n }, (_, index) => `volume-${index}`),
    );

  test('is shown in full, and asked about again if it grows', async () => {
    let many = 300;
    const id = await engine.submit({
      observe: async () => many,
      plan: () => plan(),
      steps: (n) => [engine.step('a', { destroys: volumes(n) })],
    });
    expect(textOf(await engine.offers(id, 'confirm')).match(/volume-/g)).toHaveLength(300);
    many = 301;
    await engine.press(id, 'confirm');
    expect(textOf((await engine.reaches(id, { prompt: { number: 2 } })).prompt)).toMatch(
      /have changed[\s\S]*volume-300/,
    );
    expect(engine.effects).toEqual([]);
  });

  test.each([
    [1, { state: 'succeeded', promptCount: 1 }],
    [2, { state: 'waiting', promptCount: 2 }],
  ])('in a later phase with no plan is asked about only if it is new (%i of 1)', async (n, expected) => {
    const id = await engine.start(async (run) => {
      const first = plan({ laterSteps: [{ destroys: volumes(1) }] });
      await run.phase({
        id: 'plan',
        observe: async () => null,
        touches: () => [],
        plan: () => first,
        steps: () => [],
      });
      await run.phase({
        id: 'act',
        observe: async () => null,
        steps: () => [engine.step('a', { destroys: volumes(n) })],
      });
    });
    await engine.press(id, 'confirm');
    await engine.reaches(id, expected);
  });
});

describe('the disruption guard', () => {
  const disrupts = { action: 'restart', machines: [{ name: 'web' }] };
  const touches = () => [{ machine: 'web' }];
  const refuse = () => retryThenRefuse(new Refusal(engine.skip(21_000) ?? 'no quorum'));

  test('hands over as a step of its own, so a refusal afterwards undoes nothing', async () => {
    const handOver = {
      status: 'prepare',
      id: 'hand-over',
      title: 'Move',
      note: 'Moved',
      act: async () => void engine.effects.push('move'),
    };
    engine.disruptionGuard.check = async () => (engine.effects.length === 0 ? handOver : refuse());
    const id = await engine.confirmed({
      touches,
      steps: () => [engine.step('restart', { disrupts, undo: [engine.step('restore')] })],
    });
    expect(await reasonOf(id, 'refused')).toBe('no quorum');
    expect(engine.effects).toEqual(['move']);
  });

  test('is asked before an undo too', async () => {
    engine.disruptionGuard.check = async ({ undoing }) => undoing && refuse();
    const steps = () => [
      engine.failing('restart', { disrupts, undo: [engine.step('restore', { disrupts })] }),
    ];
    expect(await reasonOf(await engine.confirmed({ touches, steps }), 'needs-attention')).toContain(
      'no quorum',
    );
    expect(engine.effects).toEqual([]);
  });

  test("puts its warnings in a plan that doesn't know of them", async () => {
    engine.disruptionGuard.vet = async () => ['Slipway runs on web.'];
    const id = await engine.submit({ touches, steps: () => [engine.step('restart', { disrupts })] });
    expect(textOf(await engine.offers(id, 'confirm'))).toBe('Do it?\n⚠️ Slipway runs on web.');
  });
});

test('a run does not end while a machine would still start its last change', async () => {
  let validUntil;
  const act = async ({ ticket }) => {
    await ticket();
    validUntil = Date.now() + 9950;
    engine.skip(9700);
    throw new Error('no answer');
  };
  const { endedAt } = await engine.reaches(
    await engine.confirmed({ steps: () => [engine.step('a', { act })] }),
    'failed',
  );
  expect(endedAt).toBeGreaterThanOrEqual(validUntil - 100);
});

test('an irreversible step is confirmed even if it claims to make things safe', async () => {
  const step = engine.step('a', {
    effect: 'irreversible',
    consent: consent(),
    destroys: [],
    makesSafe: true,
  });
  await engine.reaches(await engine.confirmed({ steps: () => [step] }), {
    prompt: { confirms: 'irreversible' },
  });
  expect(engine.effects).toEqual([]);
});

test('a later phase that touches more than the plan did asks, even if it only looks', async () => {
  const id = await engine.start(async (run) => {
    await run.phase({
      id: 'plan',
      observe: async () => null,
      touches: () => [],
      plan: () => plan(),
      steps: () => [],
    });
    await run.phase({ id: 'more', observe: async () => null, touches: theHost, steps: () => [] });
  });
  await engine.press(id, 'confirm');
  expect(textOf((await engine.reaches(id, { prompt: { number: 2 } })).prompt)).toContain('beyond the plan');
  await engine.press(id, 'confirm');
  await engine.reaches(id, 'succeeded');
});
