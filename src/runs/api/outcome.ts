import type { Refusal } from '../../common/errors.ts';
import type { Question } from './step.ts';

export type Settled = { status: 'done' | 'skipped' | 'warned'; note?: string };
export type Retry = { status: 'retry'; reason: string; parkMs?: number; offer?: Question; refusal?: Refusal };
export type Outcome = Settled | Retry;

export const done = (note?: string): Outcome => ({ status: 'done', note });
/** With no note, nobody is told. */
export const skipped = (note?: string): Outcome => ({ status: 'skipped', note });
export const warned = (note: string): Outcome => ({ status: 'warned', note });
/** The step is tried again shortly, until its time-out. */
export const retry = (reason: string): Outcome => ({ status: 'retry', reason });
/** A guard says no, but may say yes after an election. It is asked again for a while, and then the refusal stands. */
export const retryThenRefuse = (refusal: Refusal): Outcome => ({
  status: 'retry',
  reason: refusal.message,
  refusal,
});
/** The job is parked, which frees the worker, and the step is tried again after `parkMs` or once `offer` is taken. */
export const requeueAfter = (reason: string, parkMs: number, offer?: Question): Retry => ({
  status: 'retry',
  reason,
  parkMs,
  offer,
});
