import { destination, type Logger, pino } from 'pino';
import type { Redact } from './redact.ts';

export type Log = Logger;

/** JSON lines on standard error, which leaves standard output to a command's result. */
export function createLog(level: string, redact: Redact): Log {
  return pino({ level, base: undefined, hooks: { streamWrite: redact } }, destination({ fd: 2, sync: true }));
}
