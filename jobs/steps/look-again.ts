import { Failure } from '../../src/common/errors.ts';
import { formatDuration } from '../../src/common/format.ts';
import { SECOND } from '../../src/common/time.ts';
import { type Outcome, requeueAfter } from '../../src/runs/api/index.ts';

const LONGEST_PAUSE_MS = 10 * SECOND;

/** For a controller's work, which may take hours. The worker is freed, and looks less often as the work goes on. */
export function lookAgain(progress: string, { since, limitMs }: { since: number; limitMs: number }): Outcome {
  const ageMs = Date.now() - since;
  if (ageMs > limitMs) throw new Failure(`${progress} (waited ${formatDuration(limitMs)})`);
  return requeueAfter(progress, Math.min(LONGEST_PAUSE_MS, Math.max(SECOND / 2, ageMs / 10)));
}
