import { CronExpressionParser } from 'cron-parser';
import type { ClusterConfig } from '../config/schema.ts';

// Maintenance windows. Pure.

/** One with no windows is always open. */
export type Calendar = Pick<ClusterConfig, 'timeZone' | 'windows'>;

/** Calendars that have not met after this many openings are taken never to. */
const MOST_OPENINGS = 500;

/** The first moment from `from` on that is in one of its windows. */
function firstOpenMoment({ timeZone, windows }: Calendar, from: number): number {
  const openings = windows.map(({ opens, lasts }) =>
    CronExpressionParser.parse(opens, { tz: timeZone, currentDate: from - lasts })
      .next()
      .getTime(),
  );
  return windows.length === 0 ? from : Math.max(from, Math.min(...openings));
}

/** The first moment from `from` on at which all of them are open. */
export function nextWindow(calendars: Calendar[], from: number): number | undefined {
  for (let at = from, tries = 0; tries < MOST_OPENINGS; tries += 1) {
    const latest = Math.max(at, ...calendars.map((calendar) => firstOpenMoment(calendar, at)));
    if (latest === at) return at;
    at = latest;
  }
  return undefined;
}
