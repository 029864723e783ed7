import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { commands } from '../../commands/index.ts';
import { plainText } from '../../src/common/blocks.ts';
import { formatDateTime, parseClockTime } from '../../src/common/clock-time.ts';
import { HOUR, MINUTE } from '../../src/common/time.ts';
import { parseCommand } from '../../src/dispatch/command-text.ts';
import { nextWindow } from '../../src/policy/windows.ts';
import { standingOf } from '../../src/runs/api/index.ts';
import { actor, plan, useEngine } from '../support/engine.ts';

const BERLIN = 'Europe/Berlin';
const at = Date.parse;
const calendar = (opens, hours, timeZone = 'UTC') => ({
  timeZone,
  windows: [{ opens, lasts: hours * HOUR }],
});

describe('the next window', () => {
  const saturdays = calendar('0 2 * * sat', 4, BERLIN);

  test.each([
    ['before one', [saturdays], '2027-01-06T12:00Z', '2027-01-09T01:00Z'],
    ['as it opens', [saturdays], '2027-01-09T01:00Z', '2027-01-09T01:00Z'],
    ['in its last second', [saturdays], '2027-01-09T04:59:59Z', '2027-01-09T04:59:59Z'],
    ['as it closes', [saturdays], '2027-01-09T05:00Z', '2027-01-16T01:00Z'],
    ['in summer time', [saturdays], '2027-06-30T12:00Z', '2027-07-03T00:00Z'],
    ['past midnight', [calendar('0 22 * * fri', 8)], '2027-01-09T03:00Z', '2027-01-09T03:00Z'],
    ['with no windows', [{ timeZone: 'UTC', windows: [] }], '2027-01-06T12:00Z', '2027-01-06T12:00Z'],
    ['of two clusters', [saturdays, calendar('0 4 * * *', 2)], '2027-01-06T12:00Z', '2027-01-09T04:00Z'],
  ])('%s', (_, calendars, from, expected) => {
    expect(nextWindow(calendars, at(from))).toBe(at(expected));
  });

  test('is none if two clusters share none', () => {
    expect(nextWindow([saturdays, calendar('0 12 * * *', 1)], at('2027-01-06T12:00Z'))).toBeUndefined();
  });

  test('is open itself, and no later than a week', () => {
    const moments = fc.integer({ min: at('2027-01-01'), max: at('2028-01-01') });
    fc.assert(
      fc.property(moments, (from) => {
        const next = nextWindow([saturdays], from);
        return next >= from && next - from < 7 * 24 * HOUR && nextWindow([saturdays], next) === next;
      }),
      { seed: 19, numRuns: 40 },
    );
  });
});

describe('a typed time', () => {
  // A Saturday, at 15:00 in Berlin. The clocks go forward a week and a night later.
  const now = at('2027-03-20T14:00Z');

  test.each([
    ['02:00', 'Sun 21 Mar, 02:00'],
    ['2:00', 'Sun 21 Mar, 02:00'],
    ['23:30', 'Sat 20 Mar, 23:30'],
    ['tomorrow 2am', 'Sun 21 Mar, 02:00'],
    [' Tomorrow\u00a0at 2 AM', 'Sun 21 Mar, 02:00'],
    ['sat 03:00', 'Sat 27 Mar, 03:00'],
    ['sat 18:00', 'Sat 20 Mar, 18:00'],
    ['Monday 11pm', 'Mon 22 Mar, 23:00'],
    ['tomorrow noon', 'Sun 21 Mar, 12:00'],
    ['in 2 hours', 'Sat 20 Mar, 17:00'],
    ['3 April 04:00', 'Sat 3 Apr, 04:00'],
    ['2027-04-03 04:00', 'Sat 3 Apr, 04:00'],
    ['2027-04-03T04:00Z', 'Sat 3 Apr, 06:00'],
    ['02:00 UTC', 'Sun 21 Mar, 03:00'],
    ['28 March 02:30', 'Sun 28 Mar, 03:30'],
  ])('%s is %s', (typed, expected) => {
    expect(formatDateTime(parseClockTime(typed, BERLIN, now), BERLIN)).toBe(`${expected} (${BERLIN})`);
  });

  test.each([
    ['soon', 'no time that Slipway knows'],
    ['25:00', 'no time that Slipway knows'],
    ['02:00 or so', 'no time that Slipway knows'],
    ['2am to 4am', 'no time that Slipway knows'],
    ['tomorrow', 'no time of day'],
    ['3/4 02:00', 'day first or month first'],
    ['2027-03-19 02:00', 'has passed'],
    ['today 02:00', 'has passed'],
    ['1 March 02:00', 'over 60 days away'],
  ])('%s is refused', (typed, why) => {
    expect(() => parseClockTime(typed, BERLIN, now)).toThrow(why);
  });

  test.each([
    ['/cluster update at:tomorrow 2am', { at: 'tomorrow 2am' }],
    ['/cluster update at:"sat 03:00" main', { at: 'sat 03:00', ref: 'main' }],
    ['/cluster update main sat 03:00', { at: 'sat 03:00', ref: 'main' }],
    ['/cluster update at:in 2 hours dry-run:true', { at: 'in 2 hours', 'dry-run': true }],
    ['/cluster update at:02:00 ref:main', { at: '02:00', ref: 'main' }],
    ['/deploy web at:sat 03:00', { at: 'sat 03:00', guest: 'web' }],
  ])('is read whole from %s', (text, values) => {
    expect(parseCommand(text, commands, { clusters: ['lab'], guests: ['web'] }).values).toEqual(values);
  });
});

describe('the engine', () => {
  const engine = useEngine();
  const operator = actor('operator');
  const labelsIn = ({ choices }) => choices.map(({ label }) => label);
  const oneStep = (rest) => ({ steps: () => [engine.step('a')], ...rest });

  /** It is noon, and each day's window is from 02:00 to 04:00. */
  function atNoon(cluster = 'lab') {
    engine.skip(24 * HOUR - ((Date.now() + 12 * HOUR) % (24 * HOUR)));
    Object.assign(engine.config.clusters[cluster], calendar('0 2 * * *', 2));
  }
  const sleeping = (id) => engine.reaches(id, { prompt: { key: 'schedule' } });

  function rolling(machines, act = () => undefined) {
    return engine.start(async (run) => {
      const phase = (id, rest) =>
        run.phase({
          id,
          observe: async () => null,
          touches: () => [{ cluster: 'lab' }],
          steps: () => [],
          ...rest,
        });
      await phase('all', { plan: () => plan() });
      await run.showBoard(machines.map((label) => ({ label, phase: label })));
      for (const name of machines) {
        const steps = [
          engine.step(`${name}-out`, { guard: async () => void act(name) }),
          engine.step(`${name}-in`),
        ];
        await phase(name, { steps: () => steps });
      }
    });
  }

  test('outside a window, schedules for the next, across a restart, and holds no lock meanwhile', async () => {
    atNoon();
    const id = await engine.submit(oneStep());
    const prompt = await engine.offers(id, 'confirm');
    expect(labelsIn(prompt)).toEqual(['Confirm for the next window', 'Confirm now', 'Cancel']);
    expect(plainText(prompt.blocks)).toMatch(/The next opens on \w+ \d+ \w+, 02:00 \(UTC\), in 1[34]h/);
    await expect(engine.press(id, 'confirm-now', { by: operator })).rejects.toThrow('admin role');
    await engine.press(id, 'confirm', { by: operator });
    expect(standingOf(await sleeping(id))).toBe('scheduled');

    const urgent = await engine.submit({ steps: () => [engine.step('urgent')] });
    await engine.press(urgent, 'confirm-now');
    await engine.reaches(urgent, 'succeeded');
    await engine.systems.pop().close();
    engine.skip(15 * HOUR);
    await engine.open();
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['urgent', 'a']);
  });

  test('asks again at the start if the plan has changed', async () => {
    atNoon();
    let version = 1;
    const id = await engine.submit(oneStep({ observe: async () => version }));
    await engine.press(id, 'confirm');
    await sleeping(id);
    version = 2;
    engine.skip(14 * HOUR + 1000);
    const again = await engine.offers(id, 'confirm');
    expect([again.blocks[0], labelsIn(again), engine.effects]).toEqual([
      expect.stringContaining('have changed'),
      ['Confirm', 'Cancel'],
      [],
    ]);
  });

  test('asks again after a window or a time that it was down for', async () => {
    atNoon();
    const id = await engine.submit(oneStep(), { at: Date.now() + HOUR });
    await engine.press(id, 'confirm-now');
    await sleeping(id);
    engine.skip(2 * HOUR);
    expect((await engine.offers(id, 'confirm')).blocks[0]).toContain('has expired');
    expect(engine.effects).toEqual([]);
  });

  test('echoes a time, starts then, and can be cancelled or started before', async () => {
    const later = Date.now() + HOUR;
    const ids = [];
    for (const name of ['due', 'cancelled', 'early']) {
      const id = await engine.submit({ steps: () => [engine.step(name)] }, { at: later });
      const prompt = await engine.offers(id, 'confirm');
      expect([labelsIn(prompt)[0], plainText(prompt.blocks)]).toEqual([
        expect.stringMatching(/^Confirm for \w{3} \d\d:\d\d$/),
        expect.stringContaining(formatDateTime(later, 'UTC')),
      ]);
      await engine.press(id, 'confirm');
      await sleeping(id);
      ids.push(id);
    }
    const [due, cancelled, early] = ids;
    await engine.client.cancel(cancelled, operator);
    await engine.reaches(cancelled, 'cancelled');
    await engine.press(early, 'now', { by: operator });
    await engine.reaches(early, 'succeeded');
    engine.skip(HOUR);
    await engine.reaches(due, 'succeeded');
    expect(engine.effects).toEqual(['early', 'due']);
  });

  test('lets a rolling run finish its machine when the window closes, and go on in the next', async () => {
    atNoon();
    engine.skip(16 * HOUR - MINUTE / 2);
    const id = await rolling(['one', 'two'], (name) => name === 'one' && engine.skip(MINUTE / 2));
    await engine.press(id, 'confirm', { by: operator });
    expect((await sleeping(id)).activity).toContain('Parked until');
    expect(engine.effects).toEqual(['one-out', 'one-in']);
    await expect(engine.press(id, 'now', { by: operator })).rejects.toThrow('admin role');

    const repair = await engine.submit({
      plan: () => plan({ isRepair: true }),
      steps: () => [engine.failing('x', { commits: true })],
    });
    await engine.press(repair, 'confirm', { by: operator });
    await engine.reaches(repair, 'needs-attention');
    engine.skip(22 * HOUR);
    await engine.reaches(id, { queuedBehind: repair });
    await engine.client.cancel(repair, operator);
    await engine.reaches(id, 'succeeded');
    expect(engine.effects.slice(2)).toEqual(['two-out', 'two-in']);
  });

  test('holds a plan that is confirmed just after the window has closed', async () => {
    atNoon();
    engine.skip(16 * HOUR - 10_000);
    const id = await engine.submit(oneStep());
    expect(labelsIn(await engine.offers(id, 'confirm'))).toEqual(['Confirm', 'Cancel']);
    engine.skip(20_000);
    await engine.press(id, 'confirm');
    expect((await sleeping(id)).activity).toContain('Scheduled for');
    expect(engine.effects).toEqual([]);
  });

  test('applies the windows of another cluster on the same host', async () => {
    atNoon('other');
    const id = await engine.submit(oneStep({ touches: () => [{ machine: 'shared' }] }));
    expect(labelsIn(await engine.offers(id, 'confirm'))).toContain('Confirm for the next window');
  });

  test('lets a rollback through', async () => {
    atNoon();
    const id = await engine.submit(oneStep(), { isRollback: true });
    await engine.press(id, 'confirm', { by: operator });
    await engine.reaches(id, 'succeeded');
  });
});
