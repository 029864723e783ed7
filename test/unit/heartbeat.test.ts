import { expect, test } from 'vitest';
import { MINUTE } from '../../src/common/time.ts';
import { whyNoHeartbeat } from '../../src/monitoring/heartbeat.ts';

const waitingFor = (ms) => ({ notices: { oldest: async () => ({ at: Date.now() - ms }) } });

test.each([
  [{}, undefined],
  [waitingFor(1000), undefined],
  [waitingFor(3 * MINUTE), 'Discord takes no alerts'],
  [{ discord: { isConnected: false } }, 'Discord is disconnected'],
  [{ notices: { oldest: () => Promise.reject(new Error('closed')) } }, "Redis doesn't answer"],
  [{ stalledWatches: async () => ['lab'] }, 'the watch of lab has not looked lately'],
])('heartbeat %# is held back by: $1', async (own, reason) => {
  const path = {
    discord: { isConnected: true },
    notices: { oldest: async () => undefined },
    stalledWatches: async () => [],
  };
  expect(await whyNoHeartbeat({ ...path, ...own })).toBe(reason);
});
