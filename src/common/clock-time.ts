import { casual } from 'chrono-node/en';
import { DateTime } from 'luxon';
import { UsageError } from './errors.ts';
import { truncate } from './format.ts';
import { HOUR } from './time.ts';

// Times of day as people type and read them, in a cluster's time zone.

const FURTHEST_DAYS = 60;

const inZone = (at: number, zone: string): DateTime => DateTime.fromMillis(at, { zone, locale: 'en-US' });

/** For a button. */
export const formatClockTime = (at: number, zone: string): string => inZone(at, zone).toFormat('ccc HH:mm');

export const formatDateTime = (at: number, zone: string): string =>
  `${inZone(at, zone).toFormat('ccc d LLL, HH:mm')} (${zone})`;

/** The next moment that the text can mean. */
export function parseClockTime(typed: string, zone: string, now = Date.now()): number {
  const text = typed.normalize('NFKC').trim().replace(/\s+/g, ' ');
  const refuse = (why: string): UsageError => new UsageError(`at: "${truncate(text, 40)}" ${why}`);
  if (/\d\/\d|\d\.\d+\./.test(text)) throw refuse('could be day first or month first. Name the month.');
  const reference = { instant: new Date(now), timezone: inZone(now, zone).offset };
  const [found] = casual.parse(text, reference, { forwardDate: true });
  if (!found || found.end || found.text.length < text.replace(/^(at|on) |\.$/gi, '').length)
    throw refuse('is no time that Slipway knows. Try 02:00, tomorrow 2am or sat 03:00.');
  const { start } = found;
  if (!start.isCertain('hour') && !/noon|midnight/i.test(text))
    throw refuse('has no time of day. Add one, such as 02:00.');

  // The parser knows only today's offset, and the clocks may change before then.
  const onTheWall = DateTime.fromJSDate(start.date())
    .toUTC(reference.timezone)
    .setZone(zone, { keepLocalTime: true });
  const at = start.isCertain('timezoneOffset') ? start.date().getTime() : onTheWall.toMillis();
  // On a Saturday afternoon, "sat 03:00" is next week's.
  const isLastWeeks = at <= now && start.isCertain('weekday') && !start.isCertain('day');
  const next = isLastWeeks ? onTheWall.plus({ weeks: 1 }).toMillis() : at;
  if (next <= now) throw refuse(`is ${formatDateTime(next, zone)}, which has passed.`);
  if (next > now + FURTHEST_DAYS * 24 * HOUR)
    throw refuse(`is ${formatDateTime(next, zone)}, which is over ${FURTHEST_DAYS} days away.`);
  return next;
}
