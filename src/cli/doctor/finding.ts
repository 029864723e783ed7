import { explain } from '../../common/errors.ts';

export interface Verdict {
  /** `skipped`: it does not apply, or an earlier check that it rests on has failed. */
  state: 'ok' | 'warning' | 'failed' | 'skipped';
  detail: string;
  fix?: string;
}

export interface Finding extends Verdict {
  subject: string;
  check: string;
}

export const ok = (detail: string): Verdict => ({ state: 'ok', detail });
export const skipped = (detail: string): Verdict => ({ state: 'skipped', detail });
export const warning = (detail: string, fix: string): Verdict => ({ state: 'warning', detail, fix });
export const failed = (detail: string, fix: string): Verdict => ({ state: 'failed', detail, fix });

/** A check that throws has failed, and `fix` says what to do about that. */
export async function examine(
  subject: string,
  check: string,
  fix: string | ((error: unknown) => string),
  look: () => Promise<Verdict> | Verdict,
): Promise<Finding> {
  try {
    return { subject, check, ...(await look()) };
  } catch (error) {
    return { subject, check, ...failed(explain(error), typeof fix === 'string' ? fix : fix(error)) };
  }
}

export function skipAll(subject: string, checks: string[], reason: string): Finding[] {
  return checks.map((check) => ({ subject, check, ...skipped(reason) }));
}
