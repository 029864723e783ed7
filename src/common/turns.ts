import { setImmediate } from 'node:timers/promises';
import pLimit from 'p-limit';

const oneAtATime = pLimit(1);

/**
 * Each caller goes on in a turn of the event loop of its own. A look at a cluster makes dozens of calls at once, and
 * handling them all in one turn would keep Discord's next interaction waiting.
 */
export const ownTurn = (): Promise<void> => oneAtATime(() => setImmediate());
