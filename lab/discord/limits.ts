import { z } from 'zod';
import { SECOND } from '../../src/common/time.ts';
import { HttpError } from '../http.ts';

// Discord's documented limits, as schemas and as rate-limit buckets.

export const ACKNOWLEDGE_WITHIN_MS = 3 * SECOND;
export const MOST_UPLOAD_BYTES = 10 * 1024 * 1024;
export const EPHEMERAL = 1 << 6;

const button = z.object({
  type: z.literal(2),
  style: z.int().min(1).max(4),
  label: z.string().min(1).max(80),
  custom_id: z.string().min(1).max(100),
  disabled: z.boolean().optional(),
});
export type Button = z.output<typeof button>;

export const messageBody = z.object({
  content: z.string().max(2000).nullish(),
  nonce: z.string().max(25).nullish(),
  enforce_nonce: z.boolean().nullish(),
  flags: z.int().nullish(),
  allowed_mentions: z
    .object({
      parse: z.array(z.string()).optional(),
      users: z.array(z.string()).max(100).optional(),
      roles: z.array(z.string()).max(100).optional(),
    })
    .nullish(),
  message_reference: z
    .object({ message_id: z.string(), fail_if_not_exists: z.boolean().optional() })
    .nullish(),
  embeds: z.array(z.never('the lab draws no embeds')).nullish(),
  components: z
    .array(z.object({ type: z.literal(1), components: z.array(button).min(1).max(5) }))
    .max(5)
    .refine((rows) => {
      const ids = rows.flatMap((row) => row.components.map(({ custom_id }) => custom_id));
      return new Set(ids).size === ids.length;
    }, 'custom_id is repeated')
    .nullish(),
});
export type MessageBody = z.output<typeof messageBody>;

const textInput = z.object({
  type: z.literal(4),
  custom_id: z.string().max(100),
  label: z.string().max(45),
  placeholder: z.string().max(100).optional(),
});

export const modalBody = z.object({
  custom_id: z.string().max(100),
  title: z.string().min(1).max(45),
  components: z
    .array(z.object({ type: z.literal(1), components: z.tuple([textInput]) }))
    .min(1)
    .max(5),
});
export type Modal = z.output<typeof modalBody>;

export const choicesBody = z.object({
  choices: z.array(z.object({ name: z.string().min(1).max(100), value: z.string().max(100) })).max(25),
});

export const threadBody = z.object({ name: z.string().min(1).max(100) });

export interface Definition {
  type: number;
  name: string;
  description: string;
  required?: boolean;
  autocomplete?: boolean;
  options?: Definition[];
}

export const SUBCOMMAND = 1;

export const definition: z.ZodType<Definition> = z.lazy(() =>
  z.object({
    type: z.int(),
    name: z.string().regex(/^[a-z0-9_-]{1,32}$/),
    description: z.string().min(1).max(100),
    required: z.boolean().optional(),
    autocomplete: z.boolean().optional(),
    options: z
      .array(definition)
      .max(25)
      .refine(
        (options) =>
          options.every((option, index) => !option.required || index === 0 || options[index - 1]?.required),
        'required options come first',
      )
      .refine(
        (options) => new Set(options.map(({ type }) => type === SUBCOMMAND)).size <= 1,
        'subcommands and options do not mix',
      )
      .optional(),
  }),
);

export function validate<T>(schema: z.ZodType<T>, body: unknown): T {
  const parsed = schema.safeParse(body);
  if (!parsed.success) throw new HttpError(400, `Invalid Form Body: ${z.prettifyError(parsed.error)}`, 50035);
  return parsed.data;
}

export class RateLimits {
  readonly #windows = new Map<string, { resetsAt: number; used: number }>();

  /** Counts one request against a fixed window. */
  take(
    bucket: string,
    limit: number,
    windowMs: number,
  ): { remaining: number; resetSeconds: number; isOver: boolean } {
    const now = Date.now();
    const known = this.#windows.get(bucket);
    const window = known && known.resetsAt > now ? known : { resetsAt: now + windowMs, used: 0 };
    this.#windows.set(bucket, window);
    window.used += 1;
    return {
      remaining: Math.max(0, limit - window.used),
      resetSeconds: (window.resetsAt - now) / SECOND,
      isOver: window.used > limit,
    };
  }
}
