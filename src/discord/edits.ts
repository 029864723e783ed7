import { RESTJSONErrorCodes as Code, DiscordAPIError, type RateLimitData, RateLimitError } from 'discord.js';
import { SECOND } from '../common/time.ts';

// Discord rations edits to messages over an hour old (error 30046), apart from the limits that its headers announce.

/** The announced limit on a channel starts afresh every five seconds. */
const LONGEST_WAIT_MS = 6 * SECOND;
const UNSTATED_WAIT_MS = 20 * SECOND;

/** For the REST client, which would otherwise wait out such a limit in silence, however often it came. */
export function holdsUpEdit({ method, global, sublimitTimeout, retryAfter }: RateLimitData): boolean {
  return method.toUpperCase() === 'PATCH' && !global && (sublimitTimeout > 0 || retryAfter > LONGEST_WAIT_MS);
}

/** How long to put edits off, if that is what the error means. */
export function editDelayAfter(error: unknown): number | undefined {
  if (error instanceof RateLimitError) return Math.max(SECOND, error.retryAfter);
  const isRationed =
    error instanceof DiscordAPIError &&
    error.code === Code.MaximumNumberOfEditsToMessagesOlderThanOneHourReached;
  return isRationed ? UNSTATED_WAIT_MS : undefined;
}
