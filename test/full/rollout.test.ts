import { beforeAll, expect, test } from 'vitest';
import { profileNamed } from '../../lab/topology.ts';
import { until } from '../../lab/wait.ts';
import { useLab } from '../support/lab.ts';
import { labelsOf } from '../support/messages.ts';
import { startWriter } from '../support/writer.ts';

const lab = useLab(profileNamed('k3s'), (config) => {
  config.clusters.lab.timeouts.gate = '40s';
});

const [MASTERS, WORKERS] = ['master', 'worker'].map((role) => [1, 2, 3].map((n) => `${role}-${n}`));
const ALL = [...MASTERS, ...WORKERS];
const booted = (guests = ALL) => guests.map((guest) => lab.link(guest, 'booted'));
const images = () => ALL.map((guest) => lab.images(guest));
let imagesAtFirst;

beforeAll(() => {
  imagesAtFirst = images();
});

/** Notes the order in which guests go down, and the most that were ever down together. */
function watchOutages() {
  const seen = { order: [], mostAtOnce: 0 };
  const timer = setInterval(() => {
    const down = ALL.filter(
      (guest) =>
        !lab.fleet.machine(guest).isOn || (guest.startsWith('master') && !lab.member(guest).process?.pid),
    );
    seen.mostAtOnce = Math.max(seen.mostAtOnce, down.length);
    seen.order.push(...down.filter((guest) => !seen.order.includes(guest)));
  }, 20);
  return () => {
    clearInterval(timer);
    return seen;
  };
}

test('six guests go one at a time, through a pause and a kill of the bot, and a writer loses nothing', {
  timeout: 400_000,
}, async () => {
  await lab.makeLeader('master-1');
  for (const guest of ALL) await lab.flake.release(guest, 'good');
  const outages = watchOutages();
  const writer = startWriter(
    (key) => lab.kubectl('create', 'configmap', key),
    () => lab.names('configmaps'),
  );
  const run = await lab.start('/rollout', 'operator');
  await run.confirm({ user: 'operator' });

  const [card] = run.cards;
  await run.saw('Restarted master-2');
  expect((await run.press(card, 'Pause', { user: 'viewer' })).content).toContain('needs the operator role');
  await run.press(card, 'Pause', { user: 'operator' });
  await until('the pause', () => card.content.includes('Paused by operator'));
  expect(card.content).toMatch(/✅ master-2\n▫️ master-3\n▫️ master-1\n▫️ worker-1/);
  expect([labelsOf(card), lab.restartsOf('master-3')]).toEqual([['Resume', 'Stop'], 0]);
  await run.press(card, 'Resume', { user: 'operator' });
  await run.saw('Restarted master-1');
  await lab.killBot();
  const { content } = await run.ends('succeeded');

  await writer.finish();
  expect(run.cards.length + run.thread.length).toBeLessThanOrEqual(14);
  expect(outages()).toEqual({ order: ['master-2', 'master-3', 'master-1', ...WORKERS], mostAtOnce: 1 });
  expect(ALL.map((guest) => lab.restartsOf(guest))).toEqual([1, 1, 1, 1, 1, 1]);
  expect(booted()).toEqual(await lab.flake.build(ALL));
  expect(content).toMatch(/\/host switch host:host-a[\s\S]*\/host switch host:host-c/);
  await expect.poll(() => labelsOf(card)).toEqual([]);
});

test('a second rollout has nothing to do', async () => {
  expect((await lab.terminal('/rollout')).result).toMatchObject({
    updated: [],
    current: expect.arrayContaining(ALL),
  });
});

test('a stop takes effect between guests, and puts nothing back', async () => {
  for (const guest of WORKERS) await lab.flake.release(guest, 'good');
  const before = booted(WORKERS);
  const run = await lab.start('/rollout guests:worker-1,Worker-2');
  await run.confirm();
  await run.saw('Cordoned worker-1');
  await lab.ask(`/runs stop ${run.id}`);
  expect((await run.ends('cancelled')).content).toContain('✅ worker-1\n▫️ worker-2: not touched');
  expect(booted(WORKERS)).toEqual([await lab.runnerOf('worker-1'), ...before.slice(1)]);
  expect((await lab.node('worker-1')).cordoned).toBe(false);
});

test("the guests' images are byte for byte what they were", () => {
  expect(images()).toEqual(imagesAtFirst);
});
