import { Unreachable } from './errors.ts';
import { formatDuration } from './format.ts';

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;

const OVER = new DOMException('The work is over', 'AbortError');

/** Rejects with the signal's own reason, so callers can tell a cancel from a shutdown. */
export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  await pause(ms, signal);
  signal?.throwIfAborted();
}

/** Like `sleep`, but an abort only cuts it short. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  // `timers/promises` would build an error for each abort, and those are common.
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const end = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener('abort', end);
  });
}

/** Stops waiting for `work`; it does not stop the work. */
export async function withDeadline<T>(work: Promise<T>, ms: number, who: string): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Unreachable(`${who} gave no answer in ${formatDuration(ms)}`)), ms);
  });
  try {
    return await Promise.race([work, late]);
  } finally {
    clearTimeout(timer);
  }
}

/** Rejects with the signal's reason once that aborts; it does not stop the work. */
export function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal?.reason);
    if (signal?.aborted) abort();
    signal?.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal?.removeEventListener('abort', abort));
  });
}

/** Runs `work` with a signal that aborts after `ms`, or with `parent`, or once the work is over. */
export async function withTimeLimit<T>(
  ms: number,
  parent: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  // AbortSignal.timeout inside AbortSignal.any can be garbage-collected before it fires on Node 20.
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(new Unreachable(`no answer in ${formatDuration(ms)}`)), ms);
  const follow = (): void => limit.abort(parent?.reason);
  if (parent?.aborted) follow();
  parent?.addEventListener('abort', follow);
  try {
    return await work(limit.signal);
  } finally {
    clearTimeout(timer);
    parent?.removeEventListener('abort', follow);
    limit.abort(OVER);
  }
}
