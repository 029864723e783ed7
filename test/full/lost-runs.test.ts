import { appendFileSync, cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { USERS } from '../../lab/discord/guild.ts';
import { until } from '../../lab/wait.ts';
import { pause } from '../../src/common/time.ts';
import { useLab } from '../support/lab.ts';
import { opened } from '../support/messages.ts';
import { tapRedis } from '../support/redis-tap.ts';
import { k3s, server, worker } from '../support/topologies.ts';

// Long enough that no run gives up on a gate before Redis is gone.
const patient = (_, cluster) => Object.assign(cluster.timeouts, { gate: '60s' });
const lab = useLab(k3s(server(1), worker(1), worker(2)));

const state = (...names) => join(lab.dir, 'state', ...names);
const booted = (guest = 'worker-1') => lab.link(guest, 'booted');
const postsWith = (text) => lab.discord.messages.all.filter(({ content }) => content.includes(text));
const posted = (text) => until(`a post with "${text}"`, () => postsWith(text)[0]);
const noticeOf = async (run) => opened(lab.discord, await posted(`Run ${run.id} was lost`));

async function confirmed(command) {
  const run = await lab.start(command);
  const plan = await run.confirm();
  await run.ends('succeeded');
  return plan.content;
}

async function deployUntilRestarted(kind, guest = 'worker-1') {
  await lab.flake.release(guest, kind);
  const run = await lab.start(`/deploy ${guest}`);
  await run.confirm();
  await run.saw(`Restarted ${guest}`);
  return run;
}

async function expectInServiceOn(runner, guest = 'worker-1') {
  expect(booted(guest)).toBe(runner);
  expect(await lab.node(guest)).toMatchObject({ ready: true, cordoned: false });
}

/** Holds the bot still meanwhile, since it would start Redis again at once. */
async function whileRedisIsDead(work) {
  const { bot } = lab.lab;
  bot.process.signal('SIGSTOP');
  await bot.stopRedis();
  await until('Redis to be gone', async () => !(await bot.redisPid()));
  work();
  bot.process.signal('SIGCONT');
}

const emptyRedis = () => whileRedisIsDead(() => rmSync(state('redis/appendonlydir'), { recursive: true }));

describe('the embedded Redis', () => {
  test("comes back empty in a guest's first deploy: the channel hears, and /guest rollback restores it", async () => {
    await lab.restartBot(patient);
    const good = booted();
    const run = await deployUntilRestarted('broken');
    await emptyRedis();

    const { content, mentions } = await noticeOf(run);
    expect(await lab.node('worker-1')).toMatchObject({ cordoned: true });
    expect(booted()).not.toBe(good);
    expect(content).toContain('worker-1 runs, on a release that has not passed its gates');
    expect(content).toMatch(
      /Its Node (is not Ready|has not reported since the boot), and has this run's cordon/,
    );
    expect(content).toContain('host-a answers');
    expect(content).toContain('/guest rollback guest:worker-1');
    expect(content).not.toContain('worker-2');
    expect(mentions.map(({ id }) => id)).toEqual([USERS.admin.id]);

    // As a Redis whose clock ran a day ahead would have left it.
    writeFileSync(join(lab.fleet.machine('host-a').paths.slipway, 'fence'), `${Date.now() + 86_400_000}\n`);
    expect(await confirmed('/guest rollback worker-1')).toContain(`cordon of the lost run ${run.id}`);
    await expectInServiceOn(good);
    expect((await (await lab.start('/guest rollback worker-1')).ends('refused')).content).toContain(
      'no earlier runner',
    );

    await lab.restartBot(patient);
    expect((await lab.ask(`/runs show ${run.id}`)).content).toContain('last known state is lost');
    await pause(3000);
    expect(postsWith(`Run ${run.id} was lost`).filter(({ interaction_metadata: to }) => !to)).toHaveLength(1);
  });

  test('is gone with the bot and the whole state folder: /guest rollback goes by the host', async () => {
    const good = booted('worker-2');
    await deployUntilRestarted('broken', 'worker-2');
    await lab.lab.bot.stop();
    await lab.lab.bot.stopRedis();
    rmSync(state(), { recursive: true });
    await lab.restartBot(patient);
    expect(await confirmed('/guest rollback worker-2')).toContain('GC roots on host-b');
    await confirmed('/node uncordon worker-2');
    await expectInServiceOn(good, 'worker-2');
  });

  test('has damaged data when a terminal starts with no bot: that says so, and rolls back', async () => {
    const good = booted();
    const run = await deployUntilRestarted('crashing');
    await lab.lab.bot.stop();
    await lab.lab.bot.stopRedis();
    const folder = state('redis/appendonlydir');
    const file = join(
      folder,
      readdirSync(folder).find((name) => name.endsWith('.incr.aof')),
    );
    writeFileSync(file, readFileSync(file).fill('?', 0, 4000));

    const { code, stderr } = await lab.terminal('/guest rollback worker-1');
    expect([code, stderr]).toEqual([0, expect.stringContaining(`Run ${run.id} was lost`)]);
    expect(stderr).toContain(`${folder}.damaged-`);
    await expectInServiceOn(good);
    await lab.restartBot(patient);
    await noticeOf(run);
  });

  test('comes back with old data: a run that was cancelled since does not come alive', async () => {
    const run = await lab.start('/node cordon worker-2');
    const plan = await run.prompt();
    const copy = join(lab.dir, 'old-data');
    await whileRedisIsDead(() => cpSync(state('redis/appendonlydir'), copy, { recursive: true }));
    await until('the cancel', async () => !(await run.press(plan, 'Cancel')));
    await run.ends('cancelled');
    await whileRedisIsDead(() => {
      rmSync(state('redis/appendonlydir'), { recursive: true });
      cpSync(copy, state('redis/appendonlydir'), { recursive: true });
    });
    await until('a refusal', async () =>
      (await lab.ask(`/runs cancel ${run.id}`)).content.match(/no longer stored|Unknown run/),
    );
    expect((await lab.ask(`/runs show ${run.id}`)).content).toContain('last known state is cancelled');
    expect((await lab.node('worker-2')).cordoned).toBe(false);
  });

  test('a damaged journal line is posted once, with its file and number', async () => {
    const file = state('journal', readdirSync(state('journal')).sort().at(-1));
    const number = readFileSync(file, 'utf8').split('\n').length;
    appendFileSync(file, '{"format":1,"at":\0\0\n');
    expect((await posted('The journal is damaged')).content).toContain(`${file}:${number}`);
    await lab.restartBot(patient);
    await pause(3000);
    expect(postsWith('The journal is damaged')).toHaveLength(1);
  });
});

describe('a Redis of your own', () => {
  let tap;
  beforeAll(async () => {
    tap = await tapRedis(lab, patient);
  });
  const isGating = ({ id, begunAt }) => id.includes('gate-') && begunAt;
  const flushAt = (isReached) =>
    new Promise((resolve) => {
      tap.onWrite = ({ phases }) => {
        if (!phases.at(-1)?.steps.some(isReached)) return;
        tap.onWrite = undefined;
        resolve(tap.cli('flushall'));
      };
    });

  test("is flushed while a good release is gated: deploying it again lifts the lost run's cordon, with no boot", async () => {
    const restarts = lab.restartsOf('worker-1');
    const waiting = await lab.start('/node cordon worker-2');
    await waiting.prompt();
    const flushed = flushAt(isGating);
    await lab.flake.release('worker-1', 'good');
    const run = await lab.start('/deploy worker-1');
    await run.confirm();
    await flushed;

    expect((await noticeOf(waiting)).content).toContain('It had changed nothing');
    expect((await noticeOf(run)).content).toContain("has this run's cordon");
    await until('the guest to be Ready', async () => {
      const { ready, bootId } = await lab.node('worker-1');
      return ready && bootId === lab.fleet.machine('worker-1').bootId;
    });
    expect(await confirmed('/deploy worker-1')).toContain(`the cordon of the lost run ${run.id}`);
    await expectInServiceOn(await lab.runnerOf('worker-1'));
    expect(lab.restartsOf('worker-1')).toBe(restarts + 1);
  });

  test("is flushed in a drain: the notice names the Node, and a person's cordon is not taken for the run's", async () => {
    const flushed = flushAt(({ id, status }) => id.endsWith('cordon') && status === 'done');
    const run = await lab.start('/node drain worker-2');
    await run.confirm();
    await flushed;
    expect((await noticeOf(run)).content).toContain('/node uncordon node:worker-2');
    await confirmed('/node uncordon worker-2');
    await lab.kubectl('cordon', 'worker-2');
    await confirmed('/guest restart worker-2');
    expect((await lab.node('worker-2')).cordoned).toBe(true);
  });

  test("is flushed in a host's switch: the notice tells what it runs, and its timer reverts that", async () => {
    const before = lab.systemOf('host-b');
    await lab.flake.release('host-b', 'good');
    const flushed = flushAt(isGating);
    const run = await lab.start('/host switch host-b ref:main');
    await run.confirm();
    await flushed;
    const { running } = lab.systemOf('host-b');
    expect(running).not.toBe(before.running);
    expect((await noticeOf(run)).content).toContain('host-b runs one system, and would boot another');
    await expect.poll(() => lab.systemOf('host-b')).toEqual(before);
  });

  test("is flushed in a server's restart: the notice tells of its etcd member", async () => {
    const flushed = flushAt(({ id, status }) => id.includes('gate-member') && status === 'done');
    const run = await lab.start('/guest restart master-1');
    await run.confirm({ typed: 'master-1' });
    await flushed;
    expect((await noticeOf(run)).content).toMatch(/master-1 runs.*Its etcd member is healthy/);
  });

  test('is flushed with the schedules in it, and the watch goes on', async () => {
    await tap.cli('flushall');
    const told = lab.notices.length;
    await lab.fleet.powerOff('host-b');
    await expect
      .poll(() => lab.notices.slice(told).join('\n'), { timeout: 120_000 })
      .toContain('host-b is down');
  });
});
