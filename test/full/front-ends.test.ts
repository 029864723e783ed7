import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { until } from '../../lab/wait.ts';
import { runProgram } from '../../src/common/program.ts';
import { useLab } from '../support/lab.ts';
import { labelsOf } from '../support/messages.ts';
import { etcdOnly } from '../support/topologies.ts';

const lab = useLab(
  etcdOnly(
    { name: 'dns', role: 'none', host: 'host-a' },
    { name: 'vpn', role: 'none', host: 'host-b', isAbsent: true },
  ),
);

const listed = async () => (await lab.terminal('/runs list')).result.runs;

describe('bad input', () => {
  test.each([
    ['/deploy dnss', 'Unknown guest "dnss". Nearest: dns'],
    ['/deploy dns hots-a', 'Unknown host "hots-a". Nearest: host-a'],
    ['/deploy dns host-b', "Its disks don't move"],
    ['/deploy dns ref:experiment', 'not an allowed ref'],
    ['/deploy dns ref:github:someone/else', 'must be the name of a branch'],
    ['/deploy dns ref:--upload-pack=x', 'must be the name of a branch'],
    ['/etcd status lba', 'Unknown cluster "lba". Nearest: lab'],
    ['/deploy "@everyone `$(id)`"', 'Unknown guest'],
  ])('%s gets a private reply', async (text, expected) => {
    expect(await lab.ask(text)).toMatchObject({
      flags: 64,
      mention_everyone: false,
      content: expect.stringContaining(expected),
    });
  });

  test('starts no run, and exits 2 in a terminal', async () => {
    expect(await lab.terminal('/deploy dnss')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('Nearest: dns'),
    });
    expect((await lab.terminal('/runs show nosuch')).code).toBe(2);
    expect(await listed()).toEqual([]);
  });

  test('in the config stops start-up with the file, line and key', async () => {
    const file = join(lab.dir, 'wrong.yaml');
    writeFileSync(file, 'clusters:\n  home:\n    kubeconfig: ./k\n    alowChanges: true\n');
    const { code, stderr } = await runProgram([process.execPath, SLIPWAY, 'start', '--config', file], {
      timeoutMs: 30_000,
    });
    expect([code, stderr]).toEqual([
      2,
      `${file}:4: clusters.home.alowChanges: unknown key; nearest: allowChanges\n`,
    ]);
  });
});

test("a kubeconfig that can't be read is named by its key and line too", async () => {
  const { code, stderr } = await lab.terminal('/runs list', {
    adjust: (_, cluster) => Object.assign(cluster, { kubeconfig: '/nowhere' }),
  });
  expect([code, stderr]).toEqual([
    2,
    expect.stringMatching(/yaml:\d+: clusters.lab.kubeconfig: Can't read the kubeconfig \/nowhere/),
  ]);
});

describe('access', () => {
  test.each([
    ['stranger', '/etcd status', {}, 'no access'],
    ['viewer', '/deploy dns', {}, 'needs the operator role'],
    ['admin', '/runs list', { guild: '910000000000000099' }, 'no access'],
    ['admin', '/runs list', { guild: null }, 'no access'],
  ])('%s is denied %s in %j', async (user, text, place, expected) => {
    expect(await lab.ask(text, user, place)).toMatchObject({
      flags: 64,
      content: expect.stringContaining(expected),
    });
  });

  test('autocomplete tells names only to those who may run the command', async () => {
    const suggest = async (user) =>
      (await lab.discord.autocomplete(user, 'deploy', { guest: 'D' }, 'guest')).choices.map(
        ({ value }) => value,
      );
    expect([await suggest('operator'), await suggest('viewer'), await suggest('stranger')]).toEqual([
      ['dns'],
      [],
      [],
    ]);
  });

  test('a cluster is read-only until its config allows changes', async () => {
    await lab.flake.release('dns', 'good');
    const adjust = (_, cluster) => Reflect.deleteProperty(cluster, 'allowChanges');
    expect(await lab.terminal('/deploy dns', { adjust })).toMatchObject({
      code: 1,
      state: 'refused',
      stderr: expect.stringContaining('read-only'),
    });
    expect((await lab.terminal('/deploy dns dry-run', { adjust })).code).toBe(0);
    expect(lab.restartsOf('dns')).toBe(0);
  });
});

describe('with Redis not answering', () => {
  test('a command is told within 3 s that nothing was started, and it never starts', async () => {
    const redis = await lab.lab.bot.redisPid();
    process.kill(redis, 'SIGSTOP');
    const reply = await lab.ask('/deploy dns').finally(() => process.kill(redis, 'SIGCONT'));
    expect(reply.content).toContain('nothing was started');
    expect(await listed()).toEqual([]);
  });

  test('the bot starts it again if it has died, and a waiting run is still there', async () => {
    const run = await lab.start('/deploy dns');
    const plan = await run.prompt();
    await lab.lab.bot.stopRedis();
    await until('Redis to be back', async () => (await lab.ask('/runs list')).content.includes(run.id));
    await run.confirm({ prompt: plan });
    await run.ends('succeeded');
    expect(lab.link('dns', 'booted')).toBe(await lab.runnerOf('dns'));
  });
});

describe('a guest that is no Node', () => {
  test('is installed for the first time', async () => {
    const { state, stderr } = await lab.terminal('/deploy vpn');
    expect(state, stderr).toBe('succeeded');
    expect(stderr).toContain('First install');
    expect(lab.link('vpn', 'booted')).toBe(await lab.runnerOf('vpn'));
  });

  test('is rolled back from a crash loop', async () => {
    const old = lab.link('dns', 'booted');
    await lab.flake.release('dns', 'crashing');
    const run = await lab.start('/deploy dns');
    await run.confirm();
    expect((await run.ends('rolled-back')).content).toContain('could not load kernel');
    expect(lab.link('dns', 'booted')).toBe(old);
    expect(lab.fleet.machine('dns').isOn).toBe(true);
  });
});

test('an unanswered plan expires, and its button with it', async () => {
  await lab.restartBot((config) => Object.assign(config.runs, { confirmWithin: '3s' }));
  await lab.flake.release('dns', 'good');
  const restarts = lab.restartsOf('dns');
  const run = await lab.start('/deploy dns');
  const plan = await run.prompt();
  await run.ends('expired');
  expect(labelsOf(plan)).toEqual([]);
  expect((await run.press(plan, 'Confirm deploy')).content).toContain('expired');
  expect(lab.restartsOf('dns')).toBe(restarts);
});

test('the commands were registered once, however often the bot started', () => {
  expect(
    lab.discord.rest.requests.filter(({ method, path }) => method === 'PUT' && path.endsWith('/commands')),
  ).toHaveLength(1);
});
