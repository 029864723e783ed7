import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { commands } from '../../commands/index.ts';
import { SLIPWAY } from '../../lab/bot.ts';
import { BOT_TOKEN } from '../../lab/discord/guild.ts';
import { until } from '../../lab/wait.ts';
import { runProgram } from '../../src/common/program.ts';
import { VERSION } from '../../src/common/version.ts';
import { ROLES } from '../../src/policy/roles.ts';
import { useLab } from '../support/lab.ts';
import { freePort } from '../support/ports.ts';
import { etcdOnly, server } from '../support/topologies.ts';

const freeAddress = async () => `127.0.0.1:${await freePort()}`;
const listen = await freeAddress();
const lab = useLab(etcdOnly(server(1), { name: 'dns', role: 'none', host: 'host-a' }), (config) =>
  Object.assign(config, { monitoring: { listen } }),
);

async function health(at = listen) {
  const response = await fetch(`http://${at}/healthz`);
  return { code: response.status, ...(await response.json()) };
}

async function metrics(at = listen) {
  const lines = (await (await fetch(`http://${at}/metrics`)).text()).matchAll(/^([a-z].*) (\S+)$/gm);
  return Object.fromEntries([...lines].map(([, series, value]) => [series, Number(value)]));
}

const logOf = (name) => readFileSync(join(lab.dir, 'logs', `${name}.log`), 'utf8');
const entriesOf = (name) =>
  logOf(name)
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

describe('/help', () => {
  /** `/etcd status, snapshots` stands for two commands. */
  const namesIn = (content) =>
    [...content.matchAll(/^\/([a-z]+)([a-z, -]*)$/gm)].flatMap(([, group, rest]) =>
      rest.split(',').map((subcommand) => `${group} ${subcommand.trim()}`.trim()),
    );

  test.each(ROLES)('tells a %s, in private, exactly what that role may run', async (role) => {
    const { content, flags } = await lab.ask('/help', role);
    const allowed = commands.filter(
      (command) => command.name !== 'help' && ROLES.indexOf(command.role) <= ROLES.indexOf(role),
    );
    // What doesn't fit the screen is behind Details, with the start again.
    expect([...new Set(namesIn(content))].sort(), content).toEqual(allowed.map(({ name }) => name).sort());
    expect(content).toMatch(new RegExp(`You are an? ${role} on lab$`, 'm'));
    expect(content.includes('waits for an admin')).toBe(role === 'operator');
    expect(flags & 64).toBe(64);
  });

  test('tells a stranger only how to get access', async () => {
    const { content, flags } = await lab.ask('/help', 'stranger');
    expect([content, flags]).toEqual([expect.stringContaining('You have no access'), 64]);
    expect(namesIn(content)).toEqual([]);
  });

  test('explains a command with its options, and the role that the caller lacks', async () => {
    const [viewer, operator] = [
      await lab.ask('/help "/Deploy "', 'viewer'),
      await lab.ask('/help deploy', 'operator'),
    ];
    expect(viewer.content).toContain('Needs the operator role');
    expect(operator.content).not.toContain('Needs the');
    expect(operator.content).toContain('• dry-run: ');
    expect((await lab.ask('/help depoly')).content).toContain('Nearest: deploy');
  });

  test('fits every group in one message', async () => {
    for (const group of new Set(commands.map(({ name }) => name.split(' ')[0]))) {
      const { content, attachments } = await lab.ask(`/help ${group}`, 'viewer');
      const inGroup = commands.filter(({ name }) => name.split(' ')[0] === group);
      expect([inGroup.filter(({ name }) => !content.includes(`/${name}`)), attachments]).toEqual([[], []]);
    }
  });

  test('says when a cluster is frozen or read-only', async () => {
    await lab.terminal('/freeze reason:upgrade');
    expect((await lab.ask('/help')).content).toContain('on lab · frozen');
    await lab.terminal('/unfreeze');
    const config = lab.configWith((_, cluster) => Object.assign(cluster, { allowChanges: false }));
    const { stdout } = await runProgram([process.execPath, SLIPWAY, 'run', '/help'], {
      env: { SLIPWAY_CONFIG: config },
      timeoutMs: 60_000,
    });
    expect(stdout).toContain('on lab · read-only');
  });
});

describe('monitoring', () => {
  test('says that all is well', async () => {
    expect(await health()).toEqual({
      code: 200,
      status: 'ok',
      version: VERSION,
      redis: 'up',
      discord: 'connected',
    });
    expect((await fetch(`http://${listen}/`)).status).toBe(404);
    expect((await fetch(`http://${listen}/metrics`, { method: 'POST' })).status).toBe(405);
  });

  test('follows a run from waiting to its end', async () => {
    const waiting = 'slipway_open_runs{cluster="lab",state="waiting"}';
    await lab.flake.release('dns', 'good');
    const run = await lab.start('/deploy dns');
    const prompt = await run.prompt();
    expect((await metrics())[waiting]).toBe(1);
    await run.confirm({ prompt });
    await run.ends('succeeded');
    expect(await metrics()).toMatchObject({
      [waiting]: 0,
      'slipway_runs_stopped_total{cluster="lab",runbook="deploy",state="succeeded"}': 1,
      'slipway_run_duration_seconds_count{runbook="deploy"}': 1,
      process_resident_memory_bytes: expect.any(Number),
    });
  });

  test('serves the metrics that the docs list, and no others of its own', async () => {
    const text = await (await fetch(`http://${listen}/metrics`)).text();
    const documented = readFileSync('docs/running.md', 'utf8').match(/(?<=`)slipway_\w+/g);
    expect(new Set(text.match(/(?<=^# TYPE )slipway_\w+/gm))).toEqual(new Set(documented));
  });

  test('has the time of the last snapshot', async () => {
    const series = 'slipway_last_snapshot_timestamp_seconds{cluster="lab"}';
    const before = Math.floor(Date.now() / 1000);
    expect((await metrics())[series]).toBe(0);
    await lab.terminal('/etcd snapshot');
    expect((await metrics())[series]).toBeGreaterThanOrEqual(before);
  });

  test('is down while Redis is frozen, and gives no stale count of runs', async () => {
    const redis = await lab.lab.bot.redisPid();
    process.kill(redis, 'SIGSTOP');
    const [frozen, figures] = await Promise.all([health(), metrics()]).finally(() =>
      process.kill(redis, 'SIGCONT'),
    );
    expect(frozen).toMatchObject({ code: 503, status: 'down', redis: 'down' });
    expect(figures.slipway_redis_up).toBe(0);
    expect(Object.keys(figures).filter((series) => series.startsWith('slipway_open_runs'))).toEqual([]);
    await expect.poll(health).toMatchObject({ code: 200 });
  });

  test('is only degraded while Discord is down', async () => {
    await lab.lab.bot.stop();
    lab.discord.rest.fault = () => 503;
    lab.lab.bot.start();
    await expect.poll(health).toMatchObject({ code: 200, status: 'degraded', discord: 'disconnected' });
    expect((await metrics()).slipway_discord_connected).toBe(0);
    lab.discord.rest.fault = undefined;
    await expect.poll(health).toMatchObject({ status: 'ok' });
  });

  test.each([
    ['a port that is taken', listen, 1, 'another program listens there'],
    ['a port alone', '9464', 2, '--listen must be a loopback address and a port'],
  ])('%s stops start-up, and says why', async (_, address, code, reason) => {
    const argv = [SLIPWAY, 'worker', '--config', lab.lab.bot.configFile, '--listen', address];
    expect(await runProgram([process.execPath, ...argv], { timeoutMs: 60_000 })).toMatchObject({
      code,
      stderr: expect.stringContaining(reason),
    });
  });
});

test('the log is JSON lines, with outages and runs in it, and no token', async () => {
  await lab.lab.bot.stopRedis();
  await until('Redis to be back', () => logOf('bot').includes('Redis is back'));
  expect(entriesOf('bot')).toEqual(
    expect.arrayContaining([
      expect.objectContaining({ level: 30, time: expect.any(Number), msg: 'Starting', version: VERSION }),
      expect.objectContaining({ msg: 'Connected to Discord' }),
      expect.objectContaining({ msg: 'Run stopped', command: '/deploy guest:dns', state: 'succeeded' }),
      expect.objectContaining({ level: 40, msg: expect.stringContaining('Lost Redis') }),
    ]),
  );
  expect(logOf('bot')).not.toContain(BOT_TOKEN);
});

test('a worker on a shared Redis finishes a run that the bot took, and the next bot draws it', async () => {
  const { site, bot } = lab.lab;
  const [redisAt, workerAt] = [await freeAddress(), await freeAddress()];
  const [host, port] = redisAt.split(':');
  site.processes.start('redis', [
    site.tool('redis-server'),
    '--bind',
    host,
    '--port',
    port,
    '--dir',
    lab.dir,
  ]);
  await until('Redis', () => site.run([site.tool('redis-cli'), '-h', host, '-p', port, 'ping']));
  await lab.restartBot((config) => Object.assign(config, { redis: { url: `redis://${redisAt}` } }));
  const worker = site.processes.start(
    'worker',
    [process.execPath, SLIPWAY, 'worker', '--config', bot.configFile, '--listen', workerAt],
    { env: bot.env },
  );
  await until('the worker', () => logOf('worker').includes('Working'));
  expect(await health(workerAt)).toEqual({ code: 200, status: 'ok', version: VERSION, redis: 'up' });

  const restarts = lab.restartsOf('dns');
  await lab.flake.release('dns', 'good');
  lab.fleet.microvm('dns').shutdownMs = 3000;
  const run = await lab.start('/deploy dns');
  await run.confirm();
  await bot.stop();
  await expect
    .poll(() => entriesOf('worker'))
    .toContainEqual(expect.objectContaining({ run: run.id, state: 'succeeded' }));
  expect(lab.link('dns', 'booted')).toBe(await lab.runnerOf('dns'));
  expect(lab.restartsOf('dns')).toBe(restarts + 1);

  await worker.stop('SIGTERM');
  expect([worker.child.exitCode, entriesOf('worker').at(-1).msg]).toEqual([0, 'Stopped']);
  bot.start();
  await run.ends('succeeded');
});

test('a gateway that goes away shows in the health', async () => {
  await expect.poll(health).toMatchObject({ discord: 'connected' });
  lab.discord.gateway.close();
  await expect.poll(health).toMatchObject({ status: 'degraded', discord: 'disconnected' });
});
