import { readdirSync, readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { plainText } from '../../src/common/blocks.ts';
import { openApp } from '../../src/main.ts';
import { hasEnded, hasStopped } from '../../src/runs/api/index.ts';
import { useLab } from '../support/lab.ts';
import { etcdOnly } from '../support/topologies.ts';

// Runs that the release with format 1 left in its Redis, one in each state.
const folder = new URL('../fixtures/runs-format-1/', import.meta.url);
const stored = Object.fromEntries(
  readdirSync(folder).map((file, index) => {
    const text = readFileSync(new URL(file, folder), 'utf8');
    // Some are the same run at different moments.
    return [
      file.replace('.json', ''),
      JSON.parse(text.replaceAll(JSON.parse(text).record.id, `old${1000 + index}`)),
    ];
  }),
);

const lab = useLab(etcdOnly(...['ntp', 'worker-1'].map((name) => ({ name, role: 'none', host: 'host-a' }))));
const admin = { via: 'terminal', id: '0', name: 'admin', rights: [{ role: 'admin' }] };
let app;

beforeAll(async () => {
  await lab.flake.release('worker-1', 'good');
  app = await openApp(
    lab.configWith(() => {}),
    'silent',
  );
  for (const { record, events } of Object.values(stored)) {
    const { redis } = app.runs.store;
    await redis.hset(
      `slipway:run:${record.id}`,
      'record',
      JSON.stringify(record),
      'revision',
      1,
      'events',
      events.length,
    );
    for (const { sequence, at, ...event } of events)
      await redis.xadd(
        `slipway:events:${record.id}`,
        `0-${sequence}`,
        'event',
        JSON.stringify(event),
        'at',
        at,
      );
    await redis.zadd('slipway:changes', record.createdAt, record.id);
    if (!hasEnded(record)) await redis.sadd('slipway:active', record.id);
  }
});
afterAll(() => app.close());

const when = (id, isSo) => until(`run ${id}`, () => app.runs.store.get(id).then((run) => isSo(run) && run));

test.each(Object.keys(stored))('a run that was %s opens whole', async (name) => {
  const { record, events } = stored[name];
  const { format, hold, phases, ...rest } = record;
  expect(await app.runs.store.get(record.id)).toMatchObject({
    ...rest,
    ...(hold && { pauseRequest: { action: hold.wish, by: hold.by } }),
    phases: phases.map(({ locks, ...phase }) => phase),
    scope: { locks: [...new Set(phases.flatMap(({ locks }) => locks))].sort() },
  });
  expect(await app.runs.store.events(record.id)).toEqual(events);
});

test('they are all listed, and each can be shown', async () => {
  await app.startWorking();
  const read = async (name, values) =>
    when(
      (await app.dispatcher.submit(name, values, admin, { requestId: crypto.randomUUID() })).id,
      hasStopped,
    );
  expect((await read('runs list', {})).result.runs).toHaveLength(Object.keys(stored).length);
  for (const { record } of Object.values(stored))
    expect((await read('runs show', { id: record.id })).result).toMatchObject({ command: record.command });
});

test.each([
  ['queued', 'ntp'],
  ['waiting-at-plan', 'worker-1'],
])('a run that was %s is planned again, asks again, and carries on', async (name, guest) => {
  const { id, promptCount } = stored[name].record;
  const { prompt } = await when(id, (run) => run.prompt?.number > promptCount || hasStopped(run));
  expect(lab.restartsOf(guest)).toBe(0);
  await app.runs.client.answer(id, { prompt: prompt.number, choice: 'confirm', actor: admin });
  expect((await when(id, hasStopped)).state).toBe('succeeded');
  expect(lab.restartsOf(guest)).toBe(1);
});

test.each(['running', 'waiting-at-question', 'lapsed', 'paused-rollout', 'needs-attention'])(
  'a run that was %s, halfway, changes nothing more, says what it did, and can be cancelled',
  async (name) => {
    const { id, command, state } = stored[name].record;
    if (state === 'needs-attention') await app.runs.client.resume(id, admin);
    const { report } = await when(id, (run) => run.state === 'needs-attention');
    expect(plainText(report.blocks)).toMatch(/version 1[\s\S]*(Done|✅)[\s\S]*\/runs cancel/);
    expect(report.blocks).toContainEqual({ button: 'Start over', command });
    const types = [];
    for await (const { type } of app.runs.client.journal.read({ run: id })) types.push(type);
    expect(types).not.toContain('remote');
    expect((await app.runs.client.cancel(id, admin)).state).toBe('cancelled');
  },
);
