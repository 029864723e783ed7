import { z } from 'zod';

const posted = z.object({ channel: z.string(), id: z.string(), content: z.string() });

/** How much of a run is in Discord already. */
export const viewSchema = z.object({
  card: posted.optional(),
  cardsPosted: z.number().default(0),
  /** Where the run speaks: its thread, or the channel if there can be none. */
  thread: z.string().optional(),
  /** The last event that has been drawn. */
  cursor: z.number().default(0),
  lastMessageId: z.string().optional(),
  /** A message that was sent with no answer heard. */
  unconfirmed: z.object({ nonce: z.string(), content: z.string() }).optional(),
  /** How many messages of a long prompt are posted, and where, until its last one is. */
  promptParts: z.object({ channel: z.string(), posted: z.number() }).optional(),
  prompts: z.record(z.string(), posted).default({}),
  /** Prompts that are settled, each with the text that it has yet to be given. */
  settled: z.array(posted).default([]),
  /** One for what comes before the plan, and one for each machine. */
  progress: z
    .array(
      z.object({
        machine: z.string().optional(),
        lines: z.array(z.string()),
        message: posted.optional(),
        timesPosted: z.number(),
      }),
    )
    .default([]),
  /** Which of them takes a line that names no machine. */
  progressInHand: z.number().optional(),
  hasAsked: z.boolean().optional(),
  /** Discord takes no edit before this time. */
  editsFrom: z.number().optional(),
});
export type View = z.output<typeof viewSchema>;
