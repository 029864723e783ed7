import { z } from 'zod';
import { blocksSchema, buttonSchema } from '../../src/common/block-schema.ts';

/** Something that is wrong, as one look found it. Alerts, `/status` and `/cluster health` all tell these. */
export const problemSchema = z.object({
  /** The same for as long as it lasts, such as `host/host-c` or `lab/node/worker-1`. */
  key: z.string(),
  /** Its area in `/cluster health`. */
  area: z.string(),
  /** Red, as opposed to at risk or unknown. */
  isBroken: z.boolean(),
  /** With no full stop. */
  title: z.string(),
  lines: blocksSchema.optional(),
  /** The remedy, then the next look. */
  buttons: z.array(buttonSchema),
  /** What to do if its cause can't be cured. They are offered even while it stands under that cause. */
  lastResorts: z.array(buttonSchema).optional(),
  /** The keys of whatever would explain it, from the host down. They need not be problems now. */
  causes: z.array(z.string()).optional(),
  /** The names that it goes by in commands, and in what a run disturbs. */
  subjects: z.array(z.string()).optional(),
  /** The machine that it has cost. */
  machine: z.string().optional(),
  /** Its line under a cause. */
  symptom: z.string().optional(),
  /** What to say once it is over. */
  over: z.string().optional(),
  /** It is an alert only once it has lasted this long. */
  patienceMs: z.number().optional(),
  /** It is told only under a cause, and is no alert of its own. */
  isMinor: z.boolean().optional(),
  /** The whole cluster is affected, which no work on a single machine excuses. */
  isOutage: z.boolean().optional(),
});
export type Problem = z.output<typeof problemSchema>;

/** A cause, with all that it explains. */
export interface Incident {
  cause: Problem;
  symptoms: Problem[];
}

/** Causes come before what they explain. */
export const byDepth = (a: Problem, b: Problem): number => (a.causes?.length ?? 0) - (b.causes?.length ?? 0);

export const lastResortsIn = ({ cause, symptoms }: Incident): Problem['buttons'] =>
  [cause, ...symptoms].flatMap(({ lastResorts = [] }) => lastResorts);

export const isRed = ({ cause, symptoms }: Incident): boolean =>
  [cause, ...symptoms].some(({ isBroken }) => isBroken);

/** Each problem under the first of its causes that is there too, the red ones first. `lesser` ones explain no other. */
export function incidentsOf(problems: Problem[], lesser: Problem[] = []): Incident[] {
  const homes = new Map<string, Incident>();
  for (const problem of [...problems.toSorted(byDepth), ...lesser]) {
    const home = [problem.key, ...(problem.causes ?? [])].map((key) => homes.get(key)).find(Boolean);
    home?.symptoms.push(problem);
    homes.set(problem.key, home ?? { cause: problem, symptoms: [] });
  }
  return [...new Set(homes.values())].sort((a, b) => Number(isRed(b)) - Number(isRed(a)));
}
