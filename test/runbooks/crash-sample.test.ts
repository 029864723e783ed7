import { createHash } from 'node:crypto';
import { sweep } from '../support/crash-sweep.ts';
import { SAMPLE } from '../support/scenarios.ts';

const SEED = process.env.SEED ?? 'slipway';

// The points at which a repeat would do most harm, and a seeded eighth of the rest. `npm run test:full` has them all.
sweep(
  SAMPLE,
  (point) =>
    /\/(restart|uninstall):/.test(point) ||
    createHash('sha256')
      .update(SEED + point)
      .digest()[0] < 32,
);
