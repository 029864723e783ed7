import { destination, type Logger, pino } from 'pino';
import type { Redact } from './redact.ts';

export type Log = Logger;

const MOST_UNWRITTEN_BYTES = 8 * 1024 * 1024;

/** JSON lines on standard error, which leaves standard output to a command's result. */
export function createLog(level: string, redact: Redact): Log {
  // The log may be a file on the disk that is full. Its lines then wait, up to a point.
  const stream = destination({ fd: 2, sync: true, maxLength: MOST_UNWRITTEN_BYTES }).on(
    'error',
    () => undefined,
  );
  return pino({ level, base: undefined, hooks: { streamWrite: redact } }, stream);
}
