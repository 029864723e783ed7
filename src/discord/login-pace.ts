import { z } from 'zod';

/** Discord's answer to `GET /gateway/bot`. */
export const gatewayInfo = z.object({
  session_start_limit: z.object({ total: z.number(), remaining: z.number(), reset_after: z.number() }),
});

/**
 * How long to wait before logging in. Discord allows 1,000 logins a day, which a bot that keeps crashing
 * would soon use up. Once half are gone, the rest are spread over what is left of the day.
 */
export function loginDelayMs({ session_start_limit: limit }: z.output<typeof gatewayInfo>): number {
  return limit.remaining * 2 >= limit.total ? 0 : Math.ceil(limit.reset_after / (limit.remaining + 1));
}
