import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DiscordAPIError, RESTJSONErrorCodes } from 'discord.js';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { Actions } from '../../src/discord/actions.ts';
import { Drawing } from '../../src/discord/drawing.ts';
import { renderInFull } from '../../src/discord/markdown.ts';
import { viewSchema } from '../../src/discord/view.ts';

const losses = Array.from({ length: 150 }, (_, n) => `• volume ${n} is lost for good`);
const prompt = {
  number: 1,
  kind: 'first-plan',
  // The repeats make messages that are alike.
  blocks: [{ heading: 'Remove worker-1' }, ...losses, 'again '.repeat(1200), { code: losses.join('\n') }],
  choices: [{ id: 'confirm', label: 'Confirm', style: 'danger' }],
};
const run = {
  id: 'abc123',
  title: 'Remove worker-1',
  state: 'waiting',
  requester: { via: 'discord', id: '42', name: 'admin' },
  phases: [],
  createdAt: 0,
  prompt,
};
const asked = { type: 'prompt', sequence: 1, prompt };
/** As the first release stored it. */
const releasedView = {
  card: { channel: 'channel', id: '0', content: '' },
  cardsPosted: 1,
  thread: 'thread',
  cursor: 0,
  lastMessageId: '0',
  prompts: {},
};

const stateDir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
mkdirSync(join(stateDir, 'runs/abc123'), { recursive: true });
writeFileSync(join(stateDir, 'runs/abc123/boot.log'), 'panic');
afterAll(() => rmSync(stateDir, { recursive: true }));
const stop = {
  type: 'stop',
  sequence: 1,
  state: 'failed',
  report: { blocks: losses, attachment: 'boot.log' },
};
const actions = new Actions({ keep: async () => 'key' }, 1);

/** Draws to the end, with one kill at the `killAt`th effect. This Discord has forgotten every nonce. */
async function draw(
  events,
  { killAt = -1, threadHolds = Number.POSITIVE_INFINITY, uploadError, editError } = {},
) {
  const messages = [];
  let stored = JSON.stringify(releasedView);
  let effects = 0;
  const mayDie = () => {
    if (effects++ === killAt) throw new Error('killed');
  };
  const rest = {
    async post(route, { body, files }) {
      const channel = route.split('/')[2];
      if (channel === 'thread' && messages.length >= threadHolds)
        throw new DiscordAPIError(
          { message: 'locked' },
          RESTJSONErrorCodes.ThreadLocked,
          403,
          'POST',
          route,
          {},
        );
      if (uploadError && files?.length) throw uploadError;
      mayDie();
      messages.push({ ...body, files, channel, id: String(messages.length + 1), author: { bot: true } });
      mayDie();
      return messages.at(-1);
    },
    get: async (route, { query }) =>
      messages
        .filter(
          ({ id, channel }) => route.includes(`/${channel}/`) && Number(id) > Number(query.get('after')),
        )
        .reverse(),
    patch: async (route, { body }) =>
      editError
        ? Promise.reject(editError)
        : Object.assign(messages[route.split('/').at(-1) - 1] ?? {}, body),
  };
  const attempt = () => {
    const view = viewSchema.parse(JSON.parse(stored));
    const save = async () => {
      mayDie();
      stored = JSON.stringify(view);
    };
    const undrawn = events.filter(({ sequence }) => sequence > view.cursor);
    return new Drawing({ rest, actions, stateDir }, run, { id: 'channel' }, view, save).draw(undrawn);
  };
  await attempt().catch((error) => (error.message === 'killed' ? attempt() : Promise.reject(error)));
  return { messages, effects, contents: messages.map(({ content }) => content) };
}

test('a long prompt is posted in full, with the ping and the buttons on its last message', async () => {
  const { messages, contents } = await draw([asked]);
  const lines = contents.join('\n').split('\n');
  expect(lines.filter((line) => line.startsWith('•'))).toEqual([...losses, ...losses]);
  expect(contents.join(' ').match(/again/g)).toHaveLength(1200);
  expect(messages.filter(({ content, files }) => content.length > 2000 || files?.length)).toEqual([]);
  expect(messages.filter(({ components }) => components?.length)).toEqual([messages.at(-1)]);
  expect(messages.filter(({ allowed_mentions }) => allowed_mentions.users)).toEqual([messages.at(-1)]);
  expect(new Set(messages.map(({ nonce }) => nonce)).size).toBe(messages.length);
});

test('a kill at any point repeats no part, and loses none', async () => {
  const events = [asked, { ...asked, sequence: 2 }];
  const calm = await draw(events);
  expect(calm.contents).toHaveLength(2 * (await draw([asked])).contents.length);
  for (let killAt = 0; killAt < calm.effects; killAt += 1)
    expect((await draw(events, { killAt })).contents).toEqual(calm.contents);
});

test('if the thread is lost halfway, the whole prompt stands above the buttons in the channel', async () => {
  const calm = await draw([asked]);
  const { effects } = await draw([asked], { threadHolds: 2 });
  for (let killAt = -1; killAt < effects; killAt += 1) {
    const { contents } = await draw([asked], { threadHolds: 2, killAt });
    expect(contents.slice(2)).toEqual(calm.contents);
  }
});

test('the answer takes the place of the buttons', async () => {
  const { messages } = await draw([
    asked,
    { type: 'prompt-closed', sequence: 2, number: 1, text: 'Confirmed' },
  ]);
  expect(messages.at(-1)).toMatchObject({
    components: [],
    content: expect.stringMatching(/```\n-# Confirmed$/),
  });
});

test('the end of a run keeps its attachment', async () => {
  const { messages } = await draw([stop]);
  expect(messages.map(({ files }) => files.map(({ name }) => name))).toEqual([['boot.log']]);
});

test.each([
  ['times out', new DOMException('aborted', 'AbortError')],
  ['is too large', new DiscordAPIError({ message: 'large' }, 40005, 413, 'POST', '', {})],
])('the end of a run goes without an upload that %s, and says so', async (_, uploadError) => {
  const { contents } = await draw([stop], { uploadError });
  expect(contents).toEqual([expect.stringMatching(/could not be attached\..*\n.*Failed · run abc123$/)]);
});

test('an edit that is refused with 30046 as a plain error holds back no later message', async () => {
  const { contents } = await draw(
    [
      asked,
      { type: 'prompt-closed', sequence: 2, number: 1, text: 'Confirmed' },
      { type: 'line', sequence: 3, text: 'Drained' },
    ],
    { editError: new DiscordAPIError({ message: 'old' }, 30046, 400, 'PATCH', '', {}) },
  );
  expect(contents.at(-1)).toBe('Drained');
});

test('any blocks are shown whole, in messages that fit and close their code fences', () => {
  const piece = fc.constantFrom('`', '*', '\\', '\n', ' ', '@everyone', '# ', '😀', 'a', '/');
  const long = fc.tuple(fc.string({ unit: piece }), fc.nat(900)).map(([text, times]) => text.repeat(times));
  const block = fc.oneof(
    long,
    long.map((code) => ({ code })),
    long.map((heading) => ({ heading })),
  );
  const visible = (text) => text.replace(/[\s`*\\\u200b]/g, '');
  fc.assert(
    fc.property(fc.array(block, { maxLength: 6 }), (blocks) => {
      const parts = renderInFull(blocks, 1800);
      for (const part of parts) {
        expect(part.length).toBeLessThanOrEqual(1800);
        expect((part.match(/```/g) ?? []).length % 2).toBe(0);
        expect(part).not.toMatch(/@everyone|\p{Surrogate}/u);
      }
      const given = blocks.map((item) => item.code ?? item.heading ?? item);
      expect(visible(parts.join(''))).toBe(visible(given.join('')));
    }),
    { seed: 20261226, numRuns: 200 },
  );
});
