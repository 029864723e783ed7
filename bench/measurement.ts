import type { Topology } from '../lab/topology.ts';
import type { Rig } from './rig.ts';
import { median } from './statistics.ts';

export interface Series {
  name: string;
  samples: number[];
}

/** Milliseconds, by what they went on. */
export type Breakdown = Record<string, number>;

/** One line of the report. Whether it meets its target is worked out from the samples, in `report.ts`. */
export interface Row {
  work: string;
  unit: 'ms' | 'MiB' | 'count';
  /** What stands for the samples. The median, if absent. */
  statistic?: 'median' | 'p99' | 'most';
  samples: number[];
  beside?: Series;
  /** The most that is allowed: as a multiple of `beside`, or in the row's unit. */
  target?: { ratio: number } | { value: number };
  profiles?: Record<string, Breakdown>;
}

export interface Measurement {
  name: string;
  topology: Topology;
  /** Unless the command line says otherwise. */
  rounds: number;
  /** Gets a fresh lab. Throws if the work was not really done. */
  measure(rig: Rig, rounds: number): Promise<Row[]>;
}

export const DISCORD_DEADLINE: Series = { name: "Discord's deadline", samples: [3000] };

/** A B, B A, A B and so on, so that a machine that warms up or slows down favours neither. */
export async function alternate<T>(
  rounds: number,
  ...contenders: [(round: number) => Promise<T>, (round: number) => Promise<T>]
): Promise<[T[], T[]]> {
  const results: [T[], T[]] = [[], []];
  for (let round = 0; round < rounds; round += 1) {
    for (const side of round % 2 === 0 ? ([0, 1] as const) : ([1, 0] as const))
      results[side].push(await contenders[side](round));
  }
  return results;
}

export async function repeat<T>(rounds: number, work: (round: number) => Promise<T>): Promise<T[]> {
  const results: T[] = [];
  for (let round = 0; round < rounds; round += 1) results.push(await work(round));
  return results;
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

/** Charges the time up to each mark to that mark's name. */
export function breakdownOf(startedAt: number, marks: { name: string; at: number }[]): Breakdown {
  const breakdown: Breakdown = {};
  for (const [index, { name, at }] of marks.entries())
    breakdown[name] = (breakdown[name] ?? 0) + at - (marks[index - 1]?.at ?? startedAt);
  return breakdown;
}

export function medianBreakdown(breakdowns: Breakdown[]): Breakdown {
  const names = new Set(breakdowns.flatMap((breakdown) => Object.keys(breakdown)));
  return Object.fromEntries(
    [...names].map((name) => [name, median(breakdowns.map((breakdown) => breakdown[name] ?? 0))]),
  );
}

export function check(isSo: boolean, otherwise: string): asserts isSo {
  if (!isSo) throw new Error(otherwise);
}
