export interface Summary {
  count: number;
  least: number;
  median: number;
  p99: number;
  most: number;
}

/** By nearest rank, so it is always a value that was measured. */
export function percentile(samples: readonly number[], percent: number): number {
  const value = samples.toSorted((a, b) => a - b)[
    Math.max(1, Math.ceil((percent * samples.length) / 100)) - 1
  ];
  if (value === undefined) throw new RangeError('Nothing was measured');
  return value;
}

export function median(samples: readonly number[]): number {
  const upper = -percentile(
    samples.map((sample) => -sample),
    50,
  );
  return (percentile(samples, 50) + upper) / 2;
}

export function summarise(samples: readonly number[]): Summary {
  return {
    count: samples.length,
    least: percentile(samples, 0),
    median: median(samples),
    p99: percentile(samples, 99),
    most: percentile(samples, 100),
  };
}
