import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import { useLab } from '../../support/lab.ts';
import { etcdOnly } from '../../support/topologies.ts';

const lab = useLab(etcdOnly({ name: 'dns', role: 'none', host: 'host-a' }), (config) => {
  config.clusters.lab.watch.enabled = false;
});

afterEach(() => {
  lab.discord.rest.denied.clear();
  lab.discord.rest.uplinkBytesPerSecond = Number.POSITIVE_INFINITY;
});

const runCount = async () => (await lab.terminal('/runs list')).result.runs.length;
const endOf = (run, timeoutMs) =>
  until('the end', () => run.thread.find(({ content }) => content.endsWith(`· run ${run.id}`)), {
    timeoutMs,
  });

test('edits that Discord refuses with 30046 hold back no message, and are made once it takes them', async () => {
  const { rest, messages } = lab.discord;
  await lab.flake.release('dns', 'good');
  const run = await lab.start('/deploy dns');
  const plan = await run.prompt();
  await expect.poll(() => run.cards[0].content).toContain('Waiting for confirmation');
  for (const message of messages.all) message.timestamp = new Date(Date.now() - 3_700_000).toISOString();
  rest.oldMessageLimit = { edits: 0, perMs: 4000 };
  try {
    await run.confirm({ prompt: plan });
    expect((await endOf(run, 40_000)).content).toContain('Succeeded');
    expect(run.cards[0].content).not.toContain('Succeeded');
  } finally {
    rest.oldMessageLimit = { edits: 10, perMs: 4000 };
  }
  await expect
    .poll(() => run.cards.map(({ content }) => content))
    .toEqual([expect.stringContaining('Succeeded')]);
  await expect.poll(() => plan.content).toMatch(/-# .*admin/);
});

test.each([
  ['view-channel', 'View Channel', false],
  ['send-messages', 'Send Messages', false],
  ['send-in-threads', 'Send Messages in Threads', true],
])(
  'without %s, a change is not started, and the reply names the permission',
  async (denied, name, inThread) => {
    const [channel] = inThread ? lab.discord.messages.threads.keys() : [];
    const before = await runCount();
    lab.discord.rest.denied.add(denied);
    const { content } = await lab.ask('/deploy dns dry-run', 'admin', { channel });
    expect(await runCount()).toBe(before);
    expect(content).toContain(`lacks ${name}.`);
    expect((await lab.ask('/guest list', 'admin', { channel })).content).toContain('dns');
  },
);

test("a freeze gets through where the bot can't post, and its reply says that it won't be shown", async () => {
  lab.discord.rest.denied.add('send-messages');
  const { content } = await lab.ask('/freeze checking');
  await expect.poll(async () => (await lab.terminal('/deploy dns')).stderr).toContain('has frozen lab');
  lab.discord.rest.denied.clear();
  await (await lab.start('/unfreeze')).ends('succeeded');
  expect(content).toMatch(/^Started run \w+[\s\S]*can't post here/);
});

test('a log that is too long for the uplink is cut, and the end of the run still arrives', async () => {
  const file = join(lab.flake.dir, 'flake.nix');
  const flood = `yes ${'x'.repeat(400)} | head -c 2000000;`;
  writeFileSync(file, readFileSync(file, 'utf8').replace('for n in 1 2 3;', `${flood} for n in 1;`));
  await lab.flake.release('dns', 'unbuildable');
  lab.discord.rest.uplinkBytesPerSecond = 50_000;
  const run = await lab.start('/deploy dns');
  const { content, attachments } = await endOf(run, 60_000);
  expect(content).toContain('Failed');
  expect(String(lab.discord.messages.files.get(attachments[0].id).data)).toMatch(
    /^\[The start is cut[\s\S]*undefined: flannel/,
  );
  await expect.poll(() => run.cards[0].content).toContain('Failed');
});

test("a read's answer arrives without an attachment that can't be uploaded in time", async () => {
  lab.fleet.machine('host-a').log('microvm@dns', 'a line');
  lab.discord.rest.uplinkBytesPerSecond = 0.01;
  const { messageId } = await lab.discord.command('admin', '/guest logs dns');
  const answer = await until(
    'the answer',
    () => lab.discord.messages.all.find(({ id, content }) => id === messageId && content),
    { timeoutMs: 40_000 },
  );
  expect(answer).toMatchObject({
    attachments: [],
    content: expect.stringMatching(/dns[\s\S]*not be attached/),
  });
});
