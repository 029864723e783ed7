import { setFlagsFromString } from 'node:v8';

/**
 * Left alone, V8 sizes its heap for the machine, and lets garbage grow to several times what Slipway uses.
 * Set here, it holds however Node was started. Call it before the libraries are imported.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--optimize-for-size');
}
