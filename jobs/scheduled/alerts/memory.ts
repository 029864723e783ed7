import { z } from 'zod';
import { expirySchema } from '../../cluster/certs/expiry.ts';
import { problemSchema } from '../../problems/problem.ts';
import { stallSchema } from '../watch-progress.ts';

// What the watch keeps in Redis between two looks. All clusters share it, since they can share a host.

export const TOPIC = 'alerts';

const tracked = z.object({
  problem: problemSchema,
  since: z.number(),
  looks: z.number(),
  /** Up by one at each look that finds it, and down at each that doesn't. */
  score: z.number(),
  isConfirmed: z.boolean(),
});
export type Tracked = z.output<typeof tracked>;

/** A cluster, or the state folder. */
const source = z.object({
  /** When the last look that counted began. */
  lookedAt: z.number(),
  everyMs: z.number(),
  tracked: z.array(tracked),
  stall: stallSchema.optional(),
  schedule: z.object({ pattern: z.string(), since: z.number() }).optional(),
  disks: z
    .object({
      at: z.number(),
      all: z.array(
        z.object({ machine: z.string(), mount: z.string(), percent: z.number(), freeBytes: z.number() }),
      ),
    })
    .optional(),
  /** Read whenever the disks are. */
  certificates: z.array(expirySchema).optional(),
});
export type Source = z.output<typeof source>;

const alert = z.object({
  /** Of its message. */
  id: z.string(),
  source: z.string(),
  /** As it was last seen. */
  cause: problemSchema,
  symptoms: z.array(problemSchema),
  since: z.number(),
  /** What its message was last made from. */
  shown: z.string().optional(),
  pingedAt: z.number(),
  causeGoneAt: z.number().optional(),
  endedAt: z.number().optional(),
  /** The id of the message that said so. */
  answer: z.string().optional(),
  relapses: z.number(),
  relapsedAt: z.number().optional(),
});
export type Alert = z.output<typeof alert>;

const memorySchema = z.object({
  sources: z.record(z.string(), source).default({}),
  alerts: z.array(alert).default([]),
  mutes: z.record(z.string(), z.object({ by: z.string(), until: z.number() })).default({}),
  /** Counts the messages, so that no two ids are alike. */
  serial: z.number().default(0),
});
export type Memory = z.output<typeof memorySchema>;

/** What can't be read is found again within a few looks. */
export const readMemory = (stored: unknown): Memory =>
  memorySchema.safeParse(stored).data ?? memorySchema.parse({});
