import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { CHANNEL_ID } from '../../lab/discord/guild.ts';
import { until } from '../../lab/wait.ts';
import { useLab } from '../support/lab.ts';
import { etcdOnly } from '../support/topologies.ts';

const lab = useLab(etcdOnly({ name: 'dns', role: 'none', host: 'host-a' }), (config) => {
  config.clusters.lab.watch.enabled = false;
  config.clusters.lab.timeouts.boot = '3s';
});

afterEach(() => {
  lab.discord.rest.fault = undefined;
  lab.discord.rest.denied.clear();
});

async function plannedDeploy(kind = 'good', place = {}) {
  await lab.flake.release('dns', kind);
  const run = await lab.start('/deploy dns', 'admin', place);
  return { run, plan: await run.prompt() };
}

/** From the approval to the outcome, by the journal, which Discord has no part in. */
async function timeTaken(run) {
  const entries = await until('the outcome', async () => {
    const all = await lab.audit(`--run=${run.id}`);
    return all.at(-1).type === 'outcome' && all;
  });
  return Date.parse(entries.at(-1).at) - Date.parse(entries.find(({ type }) => type === 'approval').at);
}

const stepLines = (run) => run.text.split('\n').filter((line) => /^(✅|❌|↩️ Putting)/.test(line));

test('a whole rollback happens with Discord down, and the thread then catches up with no duplicates', async () => {
  const calm = await plannedDeploy('crashing');
  await calm.run.confirm({ prompt: calm.plan });
  await calm.run.ends('rolled-back');

  const old = lab.link('dns', 'booted');
  const { run, plan } = await plannedDeploy('crashing');
  // The nonce has run out by the time Discord is back, and the first message to get through loses its reply.
  lab.discord.messages.nonceHoldsMs = 0;
  let calls = 0;
  lab.discord.rest.fault = ({ path }) =>
    path.startsWith('/interactions') ? undefined : [500, 429, 503][calls++ % 3];
  await run.confirm({ prompt: plan });
  const tookMs = await timeTaken(run);
  expect(lab.link('dns', 'booted')).toBe(old);
  expect(run.text).not.toContain('Restarted');
  expect(tookMs).toBeLessThan((await timeTaken(calm.run)) + 5000);

  const lost = new Set();
  lab.discord.rest.fault = ({ method, body }) =>
    method === 'POST' && lost.size < 1 && lost.add(body.nonce) ? 'lost-reply' : undefined;
  await run.ends('rolled-back');
  expect(lost.size).toBe(1);
  expect(stepLines(run).length).toBe(stepLines(calm.run).length);
  expect(run.text.match(/Restored dns/g)).toHaveLength(calm.run.text.match(/Restored dns/g).length);
});

test.each([
  ['an expired token', () => Object.assign(lab.discord.interactions, { tokenLifeMs: 0 }), 'thread'],
  [
    'an archived thread',
    ({ channel_id }) =>
      Object.assign(lab.discord.messages.threads.get(channel_id).thread_metadata, { archived: true }),
    'thread',
  ],
  [
    'a locked thread',
    ({ channel_id }) =>
      Object.assign(lab.discord.messages.threads.get(channel_id).thread_metadata, {
        archived: true,
        locked: true,
      }),
    'channel',
  ],
  ['a deleted thread', ({ channel_id }) => lab.discord.messages.deleteThread(channel_id), 'channel'],
  [
    'a deleted card',
    ({ channel_id }) => lab.discord.messages.deleteWhere(({ id }) => id === channel_id),
    'thread',
  ],
])('with %s, the end still arrives, and the card is right', async (_, disturb, where) => {
  const { run, plan } = await plannedDeploy();
  await run.confirm({ prompt: plan });
  disturb(plan);
  expect((await run.ends('succeeded')).channel_id).toBe(where === 'thread' ? plan.channel_id : CHANNEL_ID);
  await expect
    .poll(() => run.cards.map(({ content }) => content))
    .toEqual([expect.stringContaining('Succeeded')]);
  lab.discord.interactions.tokenLifeMs = 900_000;
});

test.each(['create-threads', 'send-in-threads'])(
  'without the permission to %s, the run speaks in the channel',
  async (permission) => {
    lab.discord.rest.denied.add(permission);
    const { run, plan } = await plannedDeploy();
    await run.press(plan, 'Cancel');
    expect([plan.channel_id, (await run.ends('cancelled')).channel_id]).toEqual([CHANNEL_ID, CHANNEL_ID]);
  },
);

test('a command typed inside a thread stays in that thread', async () => {
  const [channel] = lab.discord.messages.threads.keys();
  const { run, plan } = await plannedDeploy('good', { channel });
  await run.press(plan, 'Cancel');
  expect([run.cards[0], plan, await run.ends('cancelled')].map(({ channel_id }) => channel_id)).toEqual([
    channel,
    channel,
    channel,
  ]);
});

test('a redelivered command starts one run, and twenty clicks at once make one approval', async () => {
  await lab.flake.release('dns', 'good');
  const restarts = lab.restartsOf('dns');
  const { interactionId } = await lab.discord.command('admin', '/deploy dns');
  const run = await lab.latestRun();
  lab.discord.interactions.redeliver(interactionId);
  const plan = await run.prompt();

  const replies = await Promise.all(
    Array.from({ length: 20 }, (_, n) =>
      run.press(plan, 'Confirm deploy', { user: n % 2 ? 'admin' : 'admin2' }),
    ),
  );
  await run.ends('succeeded');
  expect(replies.filter((reply) => reply?.content.includes('has been used'))).toHaveLength(19);
  expect((await lab.audit(`--run=${run.id}`)).filter(({ type }) => type === 'approval')).toHaveLength(1);
  expect((await lab.terminal('/runs list')).result.runs[0].id).toBe(run.id);
  expect(lab.restartsOf('dns')).toBe(restarts + 1);
});

test('a command that is redelivered while it is being answered gets its one answer', async () => {
  const { gateway, rest } = lab.discord;
  const dispatch = gateway.dispatch.bind(gateway);
  const twice = vi.spyOn(gateway, 'dispatch').mockImplementation((...event) => {
    dispatch(...event);
    dispatch(...event);
  });
  onTestFinished(() => twice.mockRestore());
  const before = rest.requests.length;

  expect((await lab.ask('/guest list')).content).toContain('dns');
  const callbacks = rest.requests.slice(before).filter(({ path }) => path.endsWith('/callback'));
  expect(callbacks.map(({ status }) => status)).toEqual([204]);
});

test('awkward text and 10 MB of it, in options, commits and build logs, stays text and within the limits', async () => {
  const awkward = '-rf @everyone <@920000000000000001> ``` $(touch pwned) **x**';
  const before = lab.discord.rest.requests.length;
  await (await lab.start(`/unfreeze reason:'${awkward}\u001b[2J\u0007'`)).ends('succeeded');

  await lab.flake.release('dns', 'good');
  await lab.flake.git('commit', '--amend', `--message=${awkward}`);
  expect((await (await lab.start('/deploy dns dry-run')).ends('succeeded')).content).toContain(
    '\\`\\`\\` $(touch pwned) \\*\\*x\\*\\*',
  );

  const file = join(lab.flake.dir, 'flake.nix');
  const flood = `yes -- '${awkward}${'x'.repeat(400)}' | head -c 11000000; printf '\\\\033[31m@everyone \`\`\` the end\\\\n';`;
  writeFileSync(
    file,
    readFileSync(file, 'utf8').replace('for n in 1 2 3;', () => `${flood} for n in 1;`),
  );
  await lab.flake.release('dns', 'unbuildable');
  const end = await (await lab.start('/deploy dns')).ends('failed');
  expect(end.shown.match(/```/g)).toHaveLength(2);
  expect(end.attachments[0].size).toBeGreaterThan(8_000_000);

  const requests = lab.discord.rest.requests.slice(before);
  expect(requests.filter(({ status }) => status >= 400 && status !== 429)).toEqual([]);
  expect(JSON.stringify(requests)).not.toMatch(/@everyone|\\u001b|\\u0007/);
  expect(lab.discord.messages.all.filter(({ mention_everyone }) => mention_everyone)).toEqual([]);
});
