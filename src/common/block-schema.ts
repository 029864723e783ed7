import { z } from 'zod';
import type { Block } from './blocks.ts';

export const buttonSchema = z.object({ button: z.string(), command: z.string() });

/** For blocks that are read back from Redis. */
export const blocksSchema: z.ZodType<Block[]> = z.array(
  z.union([
    z.string(),
    z.object({ heading: z.string() }),
    z.object({ code: z.string() }),
    z.object({ quote: z.string() }),
    z.object({ text: z.string(), time: z.number() }),
    buttonSchema,
    z.object({ details: z.lazy(() => blocksSchema), label: z.string().optional() }),
  ]),
);
