import type { Problem } from '../../problems/problem.ts';
import type { Tracked } from './memory.ts';

export interface Look {
  at: number;
  problems: Problem[];
  /** Whether this look can tell that a problem is over. Silence about a Node means nothing while the API is down. */
  canTell(problem: Problem): boolean;
}

/** A problem is confirmed, and later withdrawn, only by this many looks. */
export const LOOKS_TO_CONFIRM = 3;

/** One that comes and goes is confirmed if it is there more often than not, and stays so until it has stayed away. */
export function afterLook(before: Tracked[], { at, problems, canTell }: Look): Tracked[] {
  const known = new Map(before.map((entry) => [entry.problem.key, entry]));
  const seen = [...new Map(problems.map((problem) => [problem.key, problem])).values()].map(
    (problem): Tracked => {
      const {
        since: first = at,
        looks = 0,
        score = 0,
        isConfirmed: was = false,
      } = known.get(problem.key) ?? {};
      // The clock may have been set back.
      const since = Math.min(first, at);
      const isDue = score + 1 >= LOOKS_TO_CONFIRM && at - since >= (problem.patienceMs ?? 0);
      const isConfirmed = !problem.isMinor && (was || isDue);
      known.delete(problem.key);
      return {
        problem,
        since,
        looks: looks + 1,
        isConfirmed,
        score: isConfirmed ? LOOKS_TO_CONFIRM : Math.min(LOOKS_TO_CONFIRM, score + 1),
      };
    },
  );
  const unseen = [...known.values()].map((entry) =>
    entry.isConfirmed && !canTell(entry.problem) ? entry : { ...entry, score: entry.score - 1 },
  );
  return [...seen, ...unseen.filter(({ score }) => score > 0)];
}
