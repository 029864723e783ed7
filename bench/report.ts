import type { Row } from './measurement.ts';
import { type Summary, summarise } from './statistics.ts';

type Figures = Summary & { value: number; samples: number[] };

export interface Result extends Pick<Row, 'work' | 'unit' | 'target' | 'profiles'> {
  statistic: NonNullable<Row['statistic']>;
  slipway: Figures;
  beside?: Figures & { name: string };
  ratio?: number;
  /** Absent for a row that has no target. */
  met?: boolean;
}

export function resultOf({ samples, beside, statistic = 'median', ...row }: Row): Result {
  const figuresOf = (measured: number[]): Figures => {
    const summary = summarise(measured);
    return { value: summary[statistic], ...summary, samples: measured };
  };
  const slipway = figuresOf(samples);
  const peer = beside && { name: beside.name, ...figuresOf(beside.samples) };
  const ratio = peer && slipway.value / peer.value;
  const { target } = row;
  const met =
    target &&
    ('value' in target ? slipway.value <= target.value : ratio !== undefined && ratio <= target.ratio);
  return { ...row, statistic, slipway, beside: peer, ratio, met };
}

function amount(value: number, unit: Row['unit']): string {
  if (unit === 'count') return String(value);
  const [scaled, name] = unit === 'ms' && value >= 1000 ? [value / 1000, 's'] : [value, unit];
  return `${scaled.toFixed(scaled < 10 ? 2 : scaled < 100 ? 1 : 0)} ${name}`;
}

function describeFigures({ value, count, least, most }: Figures, unit: Row['unit']): string {
  const spread = count > 1 ? ` (${amount(least, unit)} to ${amount(most, unit)}, n=${count})` : '';
  return amount(value, unit) + spread;
}

export function describeResult(result: Result): string {
  const { work, unit, statistic, slipway, beside, ratio, target, met, profiles = {} } = result;
  const lines = [
    `Slipway, ${statistic}: ${describeFigures(slipway, unit)}`,
    beside && `${beside.name}: ${describeFigures(beside, unit)}`,
    ratio !== undefined && `ratio: ${ratio.toPrecision(3)}×`,
    target &&
      `target: at most ${'value' in target ? amount(target.value, unit) : `${target.ratio}×`}, ${met ? 'met' : 'MISSED'}`,
    ...Object.entries(profiles).map(
      ([name, breakdown]) =>
        `${name}: ${Object.entries(breakdown)
          .map(([part, ms]) => `${part} ${amount(ms, 'ms')}`)
          .join(', ')}`,
    ),
  ];
  return [work, ...lines.filter(Boolean)].join('\n  ');
}
