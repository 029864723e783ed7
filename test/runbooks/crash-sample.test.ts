import { createHash } from 'node:crypto';
import { sweep } from '../support/crash-sweep.ts';
import { deploying, removing } from '../support/scenario-kinds.ts';
import { k3s, metal, server, worker } from '../support/topologies.ts';

const SEED = process.env.SEED ?? 'slipway';

const SAMPLE = {
  topology: k3s(server(1), worker(1), metal('pi-1', 'agent')),
  scenarios: [
    deploying('worker-1', 'good', 'succeeded', 1),
    removing('pi-1', {
      title: 'the removal of a worker',
      units: ['k3s-agent'],
      via: 'master-1',
      members: ['master-1'],
    }),
  ],
};

// The points at which a repeat would do most harm, and a seeded eighth of the rest. `npm run test:full` has them all.
sweep(
  SAMPLE,
  (point) =>
    /\/(restart|uninstall):/.test(point) ||
    createHash('sha256')
      .update(SEED + point)
      .digest()[0] < 32,
);
