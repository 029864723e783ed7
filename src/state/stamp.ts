import { z } from 'zod';

/** All that a state file holds when its existence is the fact: who brought that about, when, and in which run. */
export const stampSchema = z.object({ at: z.string(), by: z.string(), run: z.string() });
export type Stamp = z.output<typeof stampSchema>;

export function stampOf({ requester, runId }: { requester: { name: string }; runId: string }): Stamp {
  return { at: new Date().toISOString(), by: requester.name, run: runId };
}
