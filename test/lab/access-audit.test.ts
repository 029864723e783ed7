import {
  appendFileSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { BOT_TOKEN, CHANNEL_ID, OPERATORS_ROLE_ID, USERS } from '../../lab/discord/guild.ts';
import { until } from '../../lab/wait.ts';
import { useLab } from '../support/lab.ts';
import { etcdOnly } from '../support/topologies.ts';

const lab = useLab(etcdOnly({ name: 'dns', role: 'none', host: 'host-a' }), (config) => {
  const { lab: cluster } = config.clusters;
  cluster.watch.enabled = false;
  config.clusters.prod = {
    kubeconfig: cluster.kubeconfig,
    watch: cluster.watch,
    guests: { vault: { host: 'host-a', role: 'none' } },
  };
  config.access.operator = [{ roles: [OPERATORS_ROLE_ID], clusters: ['lab'], channels: [CHANNEL_ID] }];
  config.access.viewer = [{ users: [USERS.viewer.id], channels: ['910000000000000077'] }];
});

async function plannedDeploy(user = 'operator') {
  await lab.flake.release('dns', 'good');
  const run = await lab.start('/deploy dns', user);
  return { run, plan: await run.prompt() };
}

describe('a role', () => {
  test('holds only in its clusters and channels', async () => {
    expect((await lab.ask('/node list prod', 'operator')).content).toContain(
      'needs the viewer role on prod, and yours is none',
    );
    expect((await lab.ask('/runs list', 'viewer')).content).toContain('no access to Slipway here');
    expect(
      (await lab.discord.autocomplete('operator', 'deploy', {}, 'guest')).choices.map(({ value }) => value),
    ).toEqual(['dns']);
    const elsewhere = await lab.start('/freeze quiet prod');
    await elsewhere.ends('succeeded');
    expect((await lab.ask('/runs list', 'operator')).content).toBe('No runs yet.');
    expect((await lab.ask(`/runs show ${elsewhere.id}`, 'operator')).content).toContain('Unknown run');
  });

  test("is checked at the click, and holds in the channel's threads", async () => {
    const { run, plan } = await plannedDeploy();
    lab.discord.interactions.roles.operator = [];
    expect((await run.press(plan, 'Confirm deploy', { user: 'operator' })).content).toContain('no access');
    lab.discord.interactions.roles.operator = [OPERATORS_ROLE_ID];
    await run.confirm({ prompt: plan, user: 'operator' });
    await run.ends('succeeded');
  });
});

describe('the journal', () => {
  test('has who asked, who was refused, who approved what, every command and the outcome', async () => {
    const { id } = await lab.latestRun();
    const entries = await lab.audit(`--run=${id}`);
    const [request, refusal, approval, outcome] = ['request', 'refusal', 'approval', 'outcome'].map(
      (wanted) => entries.find(({ type }) => type === wanted),
    );
    expect(request).toMatchObject({
      format: 1,
      text: '/deploy guest:dns',
      by: { id: USERS.operator.id },
      at: expect.stringMatching(/^\d{4}-/),
    });
    expect(refusal.details).toContain('no access');
    expect(approval).toMatchObject({
      by: { name: 'operator' },
      identities: { plan: { runners: [expect.any(String), lab.link('dns', 'booted')] } },
    });
    expect(outcome.text).toBe('succeeded');
    expect(entries.filter(({ details }) => details?.changes).at(-1).text).toContain(
      'systemctl restart microvm@dns.service',
    );

    const sent = readFileSync(lab.fleet.machine('host-a').path('home/sudo.log'), 'utf8').trim().split('\n');
    expect(sent).toEqual(
      entries
        .filter(({ details }) => details?.system === 'ssh' && details.target === 'host-a')
        .map(() => 'sh -s'),
    );
  });

  test("outlives a lost Redis, and /runs show attaches the run's timeline from it", async () => {
    const { id } = await lab.latestRun();
    await lab.lab.bot.stop();
    await lab.lab.bot.stopRedis();
    rmSync(join(lab.dir, 'state/redis'), { recursive: true });
    await lab.restartBot();
    const { content, attachments } = await lab.ask(`/runs show ${id}`);
    expect(content).toContain('last known state is succeeded');
    expect(await (await fetch(attachments[0].url)).text()).toMatch(
      /request by operator[\s\S]*approval by operator[\s\S]*systemctl restart[\s\S]*outcome/,
    );
  });

  test('is for its owner only, and a torn line spoils no other', async () => {
    const file = join(lab.dir, 'state/journal', readdirSync(join(lab.dir, 'state/journal')).sort().at(-1));
    appendFileSync(file, '{"format":1,"at":"20');
    await lab.ask('/runs list');
    expect((await lab.audit()).findLast(({ type }) => type === 'request').text).toBe('/runs list');
    expect(statSync(file).mode & 0o777).toBe(0o600);
  });

  test("that can't be written stops a change from starting, but not a read", async () => {
    const folder = join(lab.dir, 'state/journal');
    renameSync(folder, `${folder}.aside`);
    writeFileSync(folder, '');
    const [change, read] = [await lab.ask('/deploy dns'), await lab.ask('/runs list')];
    rmSync(folder);
    renameSync(`${folder}.aside`, folder);
    expect([change.content, read.content]).toEqual([
      expect.stringContaining("Can't write the audit journal"),
      'No runs yet.',
    ]);
  });
});

test('a freeze refuses changes with its reason, even a plan that was already shown, until an admin lifts it', async () => {
  const { run, plan } = await plannedDeploy();
  const restarts = lab.restartsOf('dns');
  await (await lab.start('/freeze "release party" lab', 'operator')).ends('succeeded');
  await run.confirm({ prompt: plan });
  expect((await run.ends('refused')).content).toContain('operator has frozen lab: release party');
  expect((await lab.terminal('/deploy dns')).state).toBe('refused');
  expect((await lab.ask('/unfreeze cluster:lab', 'operator')).content).toContain('needs the admin role');
  await (await lab.start('/unfreeze cluster:lab')).ends('succeeded');
  expect(lab.restartsOf('dns')).toBe(restarts);
});

test('secrets reach neither Discord, the log nor the journal', async () => {
  await (await lab.start(`/unfreeze "${BOT_TOKEN} https://me:hunter2@git.example" lab`)).ends('succeeded');
  await lab.ask(`/deploy ${BOT_TOKEN}`);
  const everything =
    JSON.stringify([lab.discord.rest.requests, await lab.audit()]) +
    readFileSync(join(lab.dir, 'logs/bot.log'), 'utf8');
  expect(everything).toContain('https://me:[redacted]@git.example');
  expect(everything).not.toMatch(new RegExp(`${BOT_TOKEN}|hunter2`));
});

describe('under the two-person rule', () => {
  test("the requester can't approve, and a second person can", async () => {
    await lab.restartBot((config, cluster) => {
      cluster.twoPerson = 'all';
      config.limits.commandsPerMinute = 3;
    });
    const { run, plan } = await plannedDeploy('admin');
    expect(plan.content).toContain('Someone other than admin must confirm');
    expect((await run.press(plan, 'Confirm deploy')).content).toContain('two-person rule');
    await run.confirm({ prompt: plan, user: 'admin2' });
    await run.ends('succeeded');
  });

  test('slipway run --yes is the way in: recorded under the Unix user, and announced in the channel', async () => {
    await lab.flake.release('dns', 'good');
    const { id, state } = await lab.terminal('/deploy dns');
    expect(state).toBe('succeeded');
    expect((await lab.audit(`--run=${id}`)).find(({ type }) => type === 'approval').by).toMatchObject({
      via: 'terminal',
      name: userInfo().username,
    });
    await until('its card', () =>
      lab.discord.messages
        .visibleIn(CHANNEL_ID)
        .some(({ content }) => content.includes(`run ${id} · ${userInfo().username}, from a terminal`)),
    );
  });
});

test('beyond the limit of commands a minute there is a clear refusal, but a freeze gets through', async () => {
  for (let n = 0; n < 3; n += 1) expect((await lab.ask('/runs list', 'admin2')).flags & 64).toBe(0);
  expect((await lab.ask('/runs list', 'admin2')).content).toMatch(
    /limit of 3 commands a minute\. Try again in \d+[sm]/,
  );
  await (await lab.start('/freeze now lab', 'admin2')).ends('succeeded');
});
