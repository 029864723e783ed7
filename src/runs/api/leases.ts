import type { Run } from './record.ts';

/** What runs hold in other systems, such as a silence or another tool's lock. Each lapses by itself in the end. */
export interface Leases<W> {
  /** Runs for as long as a worker is at work on the run. It never throws. */
  renew(world: W, current: () => Run, signal: AbortSignal): Promise<void>;
  /** The run has ended, or sleeps until a window. It may be called again. */
  release(world: W, run: Run): Promise<void>;
}
