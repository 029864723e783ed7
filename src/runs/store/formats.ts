import { z } from 'zod';
import { joinScopes } from '../../policy/scope.ts';
import { eventSchema, RUN_FORMAT, type Run, type RunEvent, runSchema } from '../api/record.ts';
import { UnreadableRun } from '../api/status.ts';

const header = z.looseObject({ format: z.number() });

/** The parts of format 1 that format 2 has changed. */
const format1 = z.looseObject({
  cluster: z.string().optional(),
  createdAt: z.number(),
  phases: z.array(z.looseObject({ locks: z.array(z.string()) })),
  hold: z.object({ wish: z.string(), by: z.unknown() }).optional(),
});

function fromFormat1(stored: unknown): unknown {
  const { hold, ...run } = format1.parse(stored);
  const locks = run.phases.flatMap((phase) => phase.locks);
  const named = (prefix: string): string[] =>
    locks.filter((lock) => lock.startsWith(prefix)).map((lock) => lock.slice(prefix.length));
  return {
    ...run,
    format: 2,
    scope: joinScopes(
      { clusters: named('cluster:'), machines: named('host:'), locks },
      { clusters: run.cluster ? [run.cluster] : [] },
    ),
    workedAt: run.createdAt,
    pauseRequest: hold && { action: hold.wish, by: hold.by },
  };
}

export function decodeRun(id: string, json: string): Run {
  try {
    const stored = header.parse(JSON.parse(json));
    if (stored.format > RUN_FORMAT) {
      throw new UnreadableRun(
        `Run ${id} is stored in format ${stored.format}, and this release reads up to format ${RUN_FORMAT}. Upgrade Slipway.`,
      );
    }
    return runSchema.parse(stored.format === 1 ? fromFormat1(stored) : stored);
  } catch (error) {
    if (error instanceof UnreadableRun) throw error;
    const where = error instanceof z.ZodError && error.issues[0]?.path.join('.');
    throw new UnreadableRun(`The record of run ${id} in Redis is damaged${where ? `, at ${where}` : ''}.`);
  }
}

/** Events have kept their shape since format 1. */
export function decodeEvent(json: string): RunEvent {
  return eventSchema.parse(JSON.parse(json));
}
