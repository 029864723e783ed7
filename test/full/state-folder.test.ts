import { appendFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { until } from '../../lab/wait.ts';
import { runProgram } from '../../src/common/program.ts';
import { findSpareFolder } from '../../src/state/spare-folder.ts';
import { useLab } from '../support/lab.ts';
import { smallDisk } from '../support/small-disk.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(1), worker(2)));
let stateDir;
let disk;
let bot;

const slipway = (...args) => [
  ...disk.enter,
  process.execPath,
  SLIPWAY,
  ...args,
  '--config',
  lab.lab.bot.configFile,
];
const terminal = (...args) => runProgram(slipway(...args), { timeoutMs: 200_000 });
const booted = () => lab.link('worker-1', 'booted');
const heard = (text) => expect.poll(() => lab.notices.join('\n')).toContain(text);

async function startBot() {
  await until('the gateway to be free', () => !lab.discord.gateway.isConnected);
  bot = lab.lab.site.processes.start('bot', slipway('start'), { env: lab.lab.bot.env });
  await lab.lab.untilBotConnects();
}

/** Redis may be on the move, and a command is then turned away. */
const untilRedisAnswers = () =>
  until('Redis', async () => !(await lab.ask('/runs list')).content.includes('Redis'));

async function confirmed(command, state = 'succeeded') {
  const run = await lab.start(command);
  const plan = await run.confirm();
  return { run, plan: plan.content, end: (await run.ends(state)).content };
}

/** Returns the runner that it replaced. */
async function deployRelease() {
  const before = booted();
  await lab.flake.release('worker-1', 'good');
  await confirmed('/deploy worker-1');
  return before;
}

async function expectInServiceOn(runner) {
  expect(booted()).toBe(runner);
  expect(await lab.node('worker-1')).toMatchObject({ ready: true, cordoned: false });
}

beforeAll(async () => {
  stateDir = join(lab.dir, 'small');
  disk = await smallDisk(stateDir);
  await lab.lab.bot.stop();
  await lab.lab.bot.configure({ ...lab.lab.config(), stateDir });
  await startBot();
});
afterAll(async () => {
  await bot.stop('SIGTERM');
  disk.close();
  const spare = findSpareFolder(stateDir);
  if (spare) rmSync(spare, { recursive: true });
});

describe('a full disk', () => {
  let earlier;

  test('in mid-deploy does not stop the rollback of a broken release', async () => {
    earlier = await deployRelease();
    const good = booted();
    await lab.flake.release('worker-1', 'broken');
    const run = await lab.start('/deploy worker-1');
    await run.confirm();
    await run.saw('Restarted worker-1');
    disk.fill();
    await run.ends('rolled-back');
    await expectInServiceOn(good);
    await heard('the disk is full');
  });

  test('stops changes with the name of a file, and says that a freeze was not stored', async () => {
    const before = await lab.fingerprint();
    expect((await lab.ask('/node cordon worker-2')).content).toMatch(
      new RegExp(`Can't write .*${stateDir}.*the disk is full`),
    );
    expect((await lab.ask('/workload pause shop')).content).toContain('the disk is full');
    expect((await (await lab.start('/freeze now')).ends('failed')).content).toContain(
      `The freeze of lab was not stored. Can't write ${stateDir}/frozen/lab.json`,
    );
    expect(await lab.fingerprint()).toEqual(before);
  });

  test('stops no read', async () => {
    for (const read of ['/etcd status', '/node list', '/guest list', '/cluster health', '/runs list'])
      expect([read, await terminal('run', read)]).toMatchObject([read, { code: 0 }]);
    const { attachments } = await lab.ask('/guest logs worker-1');
    expect(attachments.map(({ filename }) => filename)).toEqual(['microvm-worker-1.log']);
  });

  test('lets /guest rollback through, and the journal has it once there is room', async () => {
    const { run, plan } = await confirmed('/guest rollback worker-1');
    expect(plan).toContain('the disk is full');
    await expectInServiceOn(earlier);

    disk.free();
    await heard('takes writes again');
    const { stdout, stderr } = await terminal('audit', `--run=${run.id}`);
    expect([stdout, stderr]).toEqual([
      expect.stringMatching(/"request"[\s\S]*"approval"[\s\S]*"succeeded"/),
      '',
    ]);
    expect((await lab.ask(`/runs show ${run.id}`)).content).toMatch(/succeeded.*\n.* · admin/);
    await confirmed('/node cordon worker-2');
    await confirmed('/node uncordon worker-2');
  });
});

test('with a read-only state folder the bot starts, reads and rolls back, and a freeze stays', async () => {
  const earlier = await deployRelease();
  await bot.stop('SIGTERM');
  await until('the disk to be read-only', () => disk.remount('ro').then(() => true));
  await startBot();
  expect((await lab.ask('/deploy worker-1')).content).toMatch(new RegExp(`${stateDir}.*read-only`));
  expect((await lab.ask('/node list')).content).toContain('worker-1');
  await confirmed('/guest rollback worker-1');
  await expectInServiceOn(earlier);

  await disk.remount('rw');
  await until('Redis to be back on the disk', () => readdirSync(disk.path('redis')).includes('redis.sock'));
  await untilRedisAnswers();
  await (await lab.start('/freeze holidays')).ends('succeeded');
  await bot.stop('SIGTERM');
  await until('the disk to be read-only', () => disk.remount('ro').then(() => true));
  expect(await terminal('run', '/unfreeze')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`lab is still frozen. Can't delete ${stateDir}/frozen/lab.json`),
  });
  await disk.remount('rw');
  await startBot();
  expect((await (await lab.start('/node cordon worker-2')).ends('refused')).content).toContain('holidays');
  await (await lab.start('/unfreeze')).ends('succeeded');
});

describe('a damaged', () => {
  test('record of runners refuses a deploy, and /guest rollback goes by the host', async () => {
    const first = await deployRelease();
    const second = await deployRelease();
    writeFileSync(disk.path('deployed/worker-1.json'), '{"format":1,"runners":[{"run');
    const named = `${stateDir}/deployed/worker-1.json is damaged`;
    await heard(named);
    await lab.flake.release('worker-1', 'good');
    expect((await (await lab.start('/deploy worker-1')).ends('refused')).content).toContain(named);
    for (const runner of [second, first]) {
      expect((await confirmed('/guest rollback worker-1')).plan).toContain(named);
      await expectInServiceOn(runner);
    }
    rmSync(disk.path('deployed/worker-1.json'));
  });

  test('freeze holds until /unfreeze', async () => {
    writeFileSync(disk.path('frozen/lab.json'), '');
    expect((await (await lab.start('/node cordon worker-2')).ends('refused')).content).toContain(
      `${stateDir}/frozen/lab.json is damaged`,
    );
    expect(await terminal('doctor')).toMatchObject({ stdout: expect.stringContaining('frozen/lab.json') });
    await (await lab.start('/unfreeze')).ends('succeeded');
    await confirmed('/node cordon worker-2');
    await confirmed('/node uncordon worker-2');
  });

  test('pause is neither taken for none nor written over', async () => {
    const replicas = async () => (await lab.get('deployment', 'web', '--namespace=shop')).spec.replicas;
    const before = await replicas();
    await confirmed('/workload pause shop');
    const file = disk.path('paused/lab/shop.json');
    const intact = readFileSync(file);
    writeFileSync(file, intact.subarray(0, -5));
    for (const action of ['resume', 'pause'])
      expect((await (await lab.start(`/workload ${action} shop`)).ends('refused')).content).toContain(
        `${stateDir}/paused/lab/shop.json is damaged`,
      );
    appendFileSync(file, intact.subarray(-5));
    await confirmed('/workload resume shop');
    expect(await replicas()).toBe(before);
  });
});
