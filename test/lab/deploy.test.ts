import { readdirSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { useLab } from '../support/lab.ts';
import { blockDrainOf } from '../support/manifests.ts';
import { labelsOf, pagesOf } from '../support/messages.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(1), worker(2)), (config) => {
  config.clusters.lab.timeouts = { drain: '8s', boot: '6s', gate: '12s' };
});

describe('a good release of a worker', () => {
  test('is planned, confirmed, drained, booted and uncordoned', async () => {
    const [before, old, images, pods] = [
      await lab.node('worker-1'),
      lab.link('worker-1', 'booted'),
      lab.images('worker-1'),
      await lab.podsOn('worker-1'),
    ];
    const commit = await lab.flake.release('worker-1', 'good');
    const run = await lab.start('/deploy guest:worker-1 host:host-a', 'operator');

    const plan = await run.prompt();
    expect(plan.content).toContain(commit.slice(0, 7));
    expect(plan.content).toContain('k3s 1.34.1 → 1.34.2');
    expect(plan.content).toContain(`${pods.length} pods will move`);
    expect(plan.content).toContain('activation of host-a reverts worker-1');
    expect(await lab.node('worker-1')).toEqual(before);
    expect(lab.link('worker-1', 'current')).toBe(old);

    await run.confirm({ prompt: plan, user: 'operator' });
    const end = await run.ends('succeeded');

    const runner = await lab.runnerOf('worker-1');
    expect([lab.link('worker-1', 'booted'), lab.link('worker-1', 'current')]).toEqual([runner, runner]);
    const after = await lab.node('worker-1');
    expect(after).toMatchObject({ uid: before.uid, ready: true, cordoned: false });
    expect(after.bootId).not.toBe(before.bootId);
    expect((await lab.podsOn('worker-1')).filter((pod) => pods.includes(pod))).toEqual([]);
    expect(lab.images('worker-1')).toEqual(images);
    const roots = join(lab.fleet.machine('host-a').paths.gcRoots, 'slipway/worker-1');
    expect(
      readdirSync(roots)
        .map((name) => readlinkSync(join(roots, name)))
        .sort(),
    ).toEqual([old, runner].sort());

    expect(run.cards).toHaveLength(1);
    expect(labelsOf(plan)).toEqual([]);
    const pings = lab.discord.rest.requests.filter(({ body }) => body?.allowed_mentions?.users?.length);
    expect(pings.map(({ method }) => method)).toEqual(['POST', 'POST']);
    expect(end.mentions.map(({ username }) => username)).toEqual(['operator']);
    expect(lab.discord.rest.requests.filter(({ status }) => status >= 400)).toEqual([]);
  });

  test('has nothing to do the second time', async () => {
    const end = await (await lab.start('/deploy Worker-1')).ends('succeeded');
    expect(end.content).toContain('already runs');
    expect(lab.restartsOf('worker-1')).toBe(1);
  });
});

test('a broken release is rolled back, with the reason and the log', async () => {
  const old = lab.link('worker-1', 'booted');
  await lab.flake.release('worker-1', 'broken');
  const run = await lab.start('/deploy worker-1');
  await run.confirm();
  const end = await run.ends('rolled-back');
  const { content, shown } = end;

  expect(shown).toMatch(
    /^\*\*↩️ worker-1 is back on its old release\*\*\n.*worker-1 is not Ready.*\n> .*containerd exited/,
  );
  expect(shown).not.toMatch(/\w{32}/);
  expect([labelsOf(end), pagesOf(end)]).toEqual([[], ['Boot log', 'Details']]);
  expect(run.cards.length + run.thread.length).toBeLessThanOrEqual(7);
  await expect.poll(() => run.cards[0].content).toMatch(/worker-1 is not Ready[\s\S]*containerd exited/);
  expect(content).toContain('the system, not the data');
  expect([lab.link('worker-1', 'booted'), lab.link('worker-1', 'current')]).toEqual([old, old]);
  expect(await lab.node('worker-1')).toMatchObject({ ready: true, cordoned: false });
});

test('a failed build shows its last lines, attaches the log, and changes nothing', async () => {
  const before = await lab.node('worker-1');
  await lab.flake.release('worker-1', 'unbuildable');
  const end = await (await lab.start('/deploy worker-1')).ends('failed');

  expect(end.content).toContain('undefined: flannel');
  expect(end.content).toContain('Nothing was changed');
  expect(await (await fetch(end.attachments[0].url)).text()).toContain('compiling part 1\ncompiling part 2');
  expect(await lab.node('worker-1')).toEqual(before);
});

describe('a plan', () => {
  test('is all that a dry run shows', async () => {
    await lab.flake.release('worker-2', 'good');
    const run = await lab.start('/deploy worker-2 dry-run:true');
    expect((await run.ends('succeeded')).content).toContain('k3s 1.34.1 → 1.34.2');
    expect(run.thread.flatMap(labelsOf)).toEqual([]);
    expect(lab.restartsOf('worker-2')).toBe(0);
  });

  test("can't be confirmed by a stranger or a viewer, nor after a cancel", async () => {
    const run = await lab.start('/deploy worker-2');
    const plan = await run.prompt();
    expect(await run.press(plan, 'Confirm deploy', { user: 'stranger' })).toMatchObject({
      flags: 64,
      content: expect.stringContaining('no access'),
    });
    expect((await run.press(plan, 'Confirm deploy', { user: 'viewer' })).content).toContain(
      'needs the operator role',
    );
    expect((await run.press(plan, 'Cancel', { user: 'stranger' })).content).toContain('no access');
    expect(labelsOf(plan)).toEqual(['Confirm deploy', 'Cancel']);

    await run.press(plan, 'Cancel', { user: 'operator' });
    await run.ends('cancelled');
    expect((await run.press(plan, 'Confirm deploy')).content).toContain('has been used');
    expect(lab.restartsOf('worker-2')).toBe(0);
    expect((await lab.node('worker-2')).cordoned).toBe(false);
  });

  test('is cancelled by a terminal that has nobody to ask', async () => {
    expect(await lab.terminal('/deploy worker-2', { yes: false })).toMatchObject({
      code: 1,
      state: 'cancelled',
    });
    expect(lab.restartsOf('worker-2')).toBe(0);
  });
});

test('a run survives kill -9 while waiting and in mid-restart, in the same thread', async () => {
  const unit = lab.fleet.microvm('worker-2');
  const run = await lab.start('/deploy worker-2');
  const plan = await run.prompt();
  await lab.killBot();

  unit.shutdownMs = 2000;
  await run.confirm({ prompt: plan });
  await until('the restart to begin', () => unit.properties().Job);
  await lab.killBot();
  const end = await run.ends('succeeded');
  unit.shutdownMs = 0;

  expect(end.channel_id).toBe(plan.channel_id);
  expect(run.cards).toHaveLength(1);
  const lines = run.text.split('\n').filter((line) => line.startsWith('✅'));
  expect(lines).toEqual([...new Set(lines)]);
  expect(lab.restartsOf('worker-2')).toBe(1);
  expect(lab.link('worker-2', 'booted')).toBe(await lab.runnerOf('worker-2'));
  expect(await lab.node('worker-2')).toMatchObject({ ready: true, cordoned: false });
});

test('a stuck drain names the budget, and only an admin may restart without it', async () => {
  const unblock = await blockDrainOf(lab, 'worker-2');
  const pods = await lab.podsOn('worker-2', 'default');
  await lab.flake.release('worker-2', 'good');
  const run = await lab.start('/deploy worker-2', 'operator');
  await run.confirm({ user: 'operator' });

  const stuck = await run.prompt();
  expect(stuck.content).toContain(pods[0]);
  expect(stuck.content).toContain('PodDisruptionBudget default/db');
  expect((await lab.node('worker-2')).cordoned).toBe(true);
  expect((await run.press(stuck, 'Restart without drain', { user: 'operator' })).content).toContain(
    'needs the admin role',
  );
  expect(lab.restartsOf('worker-2')).toBe(1);

  await run.press(stuck, 'Restart without drain');
  await run.ends('succeeded');
  expect(await lab.podsOn('worker-2', 'default')).toEqual(pods);
  expect(lab.link('worker-2', 'booted')).toBe(await lab.runnerOf('worker-2'));
  await unblock();
});

test('a cancel in mid-drain uncordons, and restarts nothing', async () => {
  const unblock = await blockDrainOf(lab, 'worker-1');
  const [before, current] = [await lab.node('worker-1'), lab.link('worker-1', 'current')];
  await lab.flake.release('worker-1', 'good');
  const run = await lab.start('/deploy worker-1');
  await run.confirm();
  await run.saw('Cordoned worker-1');

  expect((await lab.ask(`/runs cancel ${run.id}`, 'operator')).content).toContain('Cancelling');
  await run.ends('cancelled');
  expect(await lab.node('worker-1')).toEqual(before);
  expect(lab.link('worker-1', 'current')).toBe(current);
  await unblock();
});

test('the runs are listed newest first, and each can be shown', async () => {
  const { result } = await lab.terminal('/runs list');
  expect(result.runs.at(0)).toMatchObject({ command: '/deploy guest:worker-1', state: 'cancelled' });
  expect(result.runs.at(-1)).toMatchObject({
    command: '/deploy guest:worker-1 host:host-a',
    state: 'succeeded',
  });
  expect((await lab.ask(`/runs show ${result.runs.at(-1).id}`, 'viewer')).content).toContain(
    'Uncordoned worker-1',
  );
});

describe('the sole server', () => {
  test('takes a typed confirmation, because the cluster goes down with it', async () => {
    await lab.flake.release('master-1', 'good');
    const run = await lab.start('/deploy master-1');
    const plan = await run.prompt();
    expect(plan.content).toContain('Downtime');
    expect(plan.components[0].components[0].style).toBe(4);
    expect((await run.press(plan, 'Confirm deploy', { typed: 'master-2' })).content).toContain(
      'Nothing was confirmed',
    );
    await run.press(plan, 'Cancel');
    await run.ends('cancelled');
    expect(lab.restartsOf('master-1')).toBe(0);
  });

  test('is repaired while it is down, and the API with it', async () => {
    // The short gate suits a worker. Here a real API server has to start first.
    await lab.restartBot((_, { timeouts }) => Object.assign(timeouts, { gate: '60s' }));
    await lab.fleet.powerOff('master-1');
    const run = await lab.start('/deploy master-1');
    const plan = await run.confirm();
    expect(plan.content).toContain('Cordon and drain: the API is down');
    await run.ends('succeeded');

    expect(lab.link('master-1', 'booted')).toBe(await lab.runnerOf('master-1'));
    expect(await lab.kubectl('get', '--raw=/readyz')).toBe('ok');
    expect(await lab.node('master-1')).toMatchObject({
      ready: true,
      bootId: lab.fleet.machine('master-1').bootId,
    });
  });
});
