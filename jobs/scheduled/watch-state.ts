import { z } from 'zod';

/** Something that is wrong, as one look found it. */
export interface Concern {
  /** `<topic>` or `<topic>:<subject>`. */
  key: string;
  text: string;
  /** What it is due to, if that can change while it lasts. A new cause is announced like a new concern. */
  cause?: string;
  /** What to say once it is over. */
  over: string;
}

export interface Look {
  concerns: Concern[];
  /** Whether this look can tell if the concern is over. Silence about a Node means nothing while the API is down. */
  canTell(key: string): boolean;
}

export const watchedSchema = z.record(
  z.string(),
  z.object({ over: z.string(), isAnnounced: z.boolean(), streak: z.number(), cause: z.string().optional() }),
);
export type Watched = z.output<typeof watchedSchema>;

/** A concern is announced, and later withdrawn, only after this many looks in a row. */
export const LOOKS_IN_A_ROW = 3;

/** `streak` counts the looks in a row that contradict what people were last told. */
export function afterLook(
  before: Watched,
  { concerns, canTell }: Look,
): { watched: Watched; lines: string[] } {
  const watched: Watched = {};
  const lines: string[] = [];
  for (const { key, text, over, cause } of concerns) {
    const { isAnnounced = false, streak = 0, cause: told } = before[key] ?? {};
    const isNews = !isAnnounced || (told !== undefined && told !== cause);
    const isDue = isNews && streak + 1 >= LOOKS_IN_A_ROW;
    if (isDue) lines.push(`🔴 ${text}`);
    watched[key] =
      isDue || !isNews
        ? { over, cause, isAnnounced: true, streak: 0 }
        : { over, cause: told, isAnnounced, streak: streak + 1 };
  }
  for (const [key, entry] of Object.entries(before)) {
    if (key in watched || !entry.isAnnounced) continue;
    const streak = canTell(key) ? entry.streak + 1 : 0;
    if (streak >= LOOKS_IN_A_ROW) lines.push(`🟢 ${entry.over}`);
    else watched[key] = { ...entry, streak };
  }
  return { watched, lines };
}
