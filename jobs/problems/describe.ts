import { type Block, type Button, bullets } from '../../src/common/blocks.ts';
import { inWords } from '../../src/common/format.ts';
import { type Incident, isRed } from './problem.ts';

const MOST_SYMPTOMS = 5;

export const markOf = (incident: Incident): string => (isRed(incident) ? '🔴' : '🟡');

/** What it took with it, how much margin is left, and what users have lost. */
export function describeSymptoms({ cause, symptoms }: Incident): string[] {
  const taken = [...new Set(symptoms.flatMap(({ machine }) => machine ?? []))].filter(
    (name) => name !== cause.machine,
  );
  const gravestFirst = symptoms.toSorted(
    (a, b) =>
      Number(b.isOutage ?? false) - Number(a.isOutage ?? false) || Number(b.isBroken) - Number(a.isBroken),
  );
  const lines = [...new Set(gravestFirst.flatMap(({ symptom }) => symptom ?? []))].filter(
    (line) => !cause.lines?.includes(line),
  );
  return [
    ...(taken.length > 0 ? [`It took ${inWords(taken)} with it.`] : []),
    ...bullets(lines, MOST_SYMPTOMS).map((line) => line.replace(/^• /, '')),
  ];
}

export const describeIncident = (incident: Incident): Block[] => [
  ...(incident.cause.lines ?? []),
  ...describeSymptoms(incident),
];

/** One for each incident first, so that none goes without. */
export function buttonsFor(incidents: Incident[]): Button[] {
  const all = incidents.map(({ cause }) => cause.buttons);
  return [...all.flatMap(([remedy]) => remedy ?? []), ...(all.length === 1 ? all.flat() : [])];
}
