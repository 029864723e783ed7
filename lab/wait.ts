import { Failure, messageOf } from '../src/common/errors.ts';
import { SECOND, sleep } from '../src/common/time.ts';

/** Polls until the probe gives something truthy. An error counts as "not yet", and is quoted on a time-out. */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  { timeoutMs = 90 * SECOND, signal }: { timeoutMs?: number; signal?: AbortSignal } = {},
): Promise<NonNullable<T>> {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    let lastError = '';
    try {
      const found = await probe();
      if (found) return found;
    } catch (error) {
      lastError = `: ${messageOf(error)}`;
    }
    if (Date.now() > deadline) throw new Failure(`Gave up waiting for ${what}${lastError}`);
    await sleep(100, signal);
  }
}
