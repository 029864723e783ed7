import { channel } from 'node:diagnostics_channel';
import type { Run } from '../api/record.ts';

const stops = channel('slipway:run-stopped');

/** A worker of this process has taken a run to a stop. The engine needn't know who is counting. */
export function publishStop(run: Run): void {
  stops.publish(run);
}

/** Returns the way to stop listening. */
export function onStop(listener: (run: Run) => void): () => void {
  const receive = (run: unknown): void => listener(run as Run);
  stops.subscribe(receive);
  return () => void stops.unsubscribe(receive);
}
