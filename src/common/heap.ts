import { setFlagsFromString } from 'node:v8';

/**
 * Left alone, V8 sizes its heap for the machine, and lets garbage grow to several times what Slipway uses.
 * Set here, it holds however Node was started. Call it before the libraries are imported.
 * `--optimize-for-size` saves a few MiB more, but its collections hold up an interaction for over 100 ms.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--heap-growing-percent=20');
  setFlagsFromString('--semi-space-growth-factor=1');
}
