import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { problemsIn } from '../../jobs/problems/index.ts';
import { reconcile } from '../../jobs/scheduled/alerts/index.ts';
import { readMemory } from '../../jobs/scheduled/alerts/memory.ts';
import { afterLook, LOOKS_TO_CONFIRM } from '../../jobs/scheduled/alerts/tracking.ts';
import { isButton, plainText } from '../../src/common/blocks.ts';
import { HOUR } from '../../src/common/time.ts';
import { EVERY_MS, surveyOf } from '../support/surveys.ts';

const ON_CALL = { users: [], roles: ['7'] };

/** A watch, and the channel as its posts and edits leave it. */
function watching(own = {}) {
  const watch = { enabled: true };
  const settings = {
    alerts: { ping: ON_CALL, remindEvery: HOUR },
    clusters: { lab: { watch }, other: { watch } },
    ...own,
  };
  const site = { memory: readMemory(null), channel: [], now: 0 };
  site.look = (found, { times = 1, canTell = () => true } = {}) => {
    for (let turn = 0; turn < times; turn += 1) {
      site.now += EVERY_MS;
      for (const [source, problems] of Object.entries(Array.isArray(found) ? { lab: found } : found)) {
        const tracked = afterLook(site.memory.sources[source]?.tracked ?? [], {
          at: site.now,
          problems,
          canTell,
        });
        site.memory.sources[source] = { lookedAt: site.now, everyMs: EVERY_MS, tracked };
        for (const notice of reconcile(site.memory, settings, site.now)) {
          const text = plainText(notice.blocks.filter((block) => !isButton(block) && !block.time));
          const message = {
            ...notice,
            text,
            buttons: notice.blocks.filter(isButton).map(({ button }) => button),
          };
          if (notice.isEdit)
            Object.assign(
              site.channel.find(({ id }) => id === notice.id),
              message,
              { isEdited: true },
            );
          else site.channel.push(message);
        }
        site.memory = readMemory(JSON.parse(JSON.stringify(site.memory)));
      }
    }
  };
  site.sees = (state, times = LOOKS_TO_CONFIRM) => site.look(problemsIn(surveyOf(state)), { times });
  site.headings = () => site.channel.map(({ text }) => text.split('\n')[0]);
  return site;
}

const WRONG = { key: 'k', area: 'Nodes', isBroken: true, title: 'wrong', over: 'fine', buttons: [] };

/** Each character is one look: `x` wrong, `.` fine, `?` can't tell. The result marks the looks that posted. */
function posts(looks) {
  const site = watching();
  return [...looks]
    .map((look) => {
      const { length } = site.channel;
      site.look(look === 'x' ? [WRONG] : [], { canTell: () => look !== '?' });
      const [posted] = site.channel.slice(length);
      return posted ? (posted.pings ? '!' : '+') : '-';
    })
    .join('');
}

test.each([
  ['xxxxxx', '--!---'],
  ['x.x.x.x.', '--------'],
  ['xx.xx.xx', '----!---'],
  ['xxx...xxx', '--!--+---'],
  ['xxx..x..x', '--!------'],
  ['xxx????...', '--!------+'],
  [`xxx${'.'.repeat(23)}xxx`, `--!--+${'-'.repeat(22)}!`],
  [`xxx...${'x'.repeat(13)}`, `--!--+${'-'.repeat(12)}!`],
])('the looks %s post at %s', (looks, expected) => {
  expect(posts(looks)).toBe(expected);
});

test('however a condition flaps, pings are far apart, and no recovery is announced twice', () => {
  const looks = fc
    .array(fc.constantFrom('x', 'xxx', '.', '...', '?'), { maxLength: 30 })
    .map((parts) => parts.join(''));
  fc.assert(
    fc.property(looks, (sequence) => {
      const posted = posts(sequence);
      expect(posted.replaceAll('-', '')).toMatch(/^(!\+?)*$/);
      expect(posted).not.toMatch(/![-+]{0,9}!/);
    }),
    { seed: 3 },
  );
});

test('a flapping condition is one alert, which counts its returns', () => {
  const site = watching();
  for (let turn = 0; turn < 2; turn += 1) for (const found of [[WRONG], []]) site.look(found, { times: 3 });
  site.look([WRONG], { times: 3 });
  expect(site.headings()).toEqual(['🔴 wrong · lab', '🟡 It came back: wrong · lab']);
  expect(site.channel[0].text).toContain('3 times so far');
});

describe('a host that dies', () => {
  const dead = ['host-c'];

  test('is one message, which later symptoms edit and the recovery answers', () => {
    const site = watching();
    site.sees({ dead, isEarly: true });
    expect(site.channel).toMatchObject([
      {
        text: '🔴 host-c is down · lab\nIt took master-3 and worker-3 with it.\netcd: 2 of 3 voters. One more failure stops the cluster.',
        buttons: ['Power on host-c', 'Health', 'Mute 1h'],
        pings: ON_CALL,
      },
    ]);
    site.sees({ dead });
    expect(site.channel).toMatchObject([
      { isEdited: true, text: expect.stringContaining('ns/web: 2 of 3 Ready.') },
    ]);
    site.sees({});
    expect(site.headings()).toEqual(['⚪ Over: host-c is down · lab', '🟢 host-c is back · lab']);
    expect(site.channel).toMatchObject([{ buttons: [] }, { replyTo: site.channel[0].id }]);
  });

  test('is not over while a guest of it is still away', () => {
    const site = watching();
    site.sees({ dead });
    site.sees({ stopped: ['worker-3'] });
    expect(site.channel).toHaveLength(1);
    expect(site.channel[0].text).toContain('🟡 host-c is back · lab\nNot back yet: worker-3.');
    site.sees({ stopped: ['worker-3'] }, 12);
    expect(site.headings().at(-1)).toBe('🔴 worker-3 is stopped · lab');
  });

  test('is one message for all the clusters that it serves', () => {
    const site = watching();
    const [lab, other] = ['lab', 'other'].map((cluster) => problemsIn(surveyOf({ dead, cluster })));
    site.look({ lab, other }, { times: 6 });
    expect(site.headings()).toEqual(['🔴 host-c is down · lab']);
  });

  test('pings again after a while, unless it is muted', () => {
    const site = watching();
    site.sees({ dead });
    site.memory.mutes['host/host-c'] = { by: 'operator', until: site.now + 2 * HOUR };
    site.sees({ dead }, (2 * HOUR) / EVERY_MS - 1);
    expect(site.channel).toMatchObject([{ buttons: ['Power on host-c', 'Health', 'Unmute'] }]);
    site.sees({ dead }, 1);
    expect(site.headings()).toEqual(['🔴 host-c is down · lab', '🔴 Still: host-c is down · lab']);
    expect(site.channel[1].pings).toEqual(ON_CALL);
  });

  test("pings the cluster's admins if the config names nobody", () => {
    const admin = [
      { users: ['1'], roles: ['2'] },
      { users: ['3'], roles: [], clusters: ['other'] },
    ];
    const site = watching({ alerts: { remindEvery: HOUR }, access: { admin } });
    site.sees({ dead });
    expect(site.channel[0].pings).toEqual({ users: ['1'], roles: ['2'] });
  });
});

test('two faults with nothing in common are two alerts', () => {
  const site = watching();
  site.sees({ dead: ['host-c'], stopped: ['worker-1'] });
  expect(site.headings()).toEqual(['🔴 host-c is down · lab', '🔴 worker-1 is stopped · lab']);
});
