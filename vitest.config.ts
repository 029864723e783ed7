import { defineConfig } from 'vitest/config';

const withLabs = {
  testTimeout: 240_000,
  hookTimeout: 180_000,
  expect: { poll: { timeout: 60_000, interval: 150 } },
};

export default defineConfig({
  test: {
    globalSetup: 'test/support/install-tools.ts',
    // A lab mostly waits, but three at once would starve two cores.
    maxWorkers: 2,
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/unit/**/*.test.ts'],
          testTimeout: 60_000,
          expect: { poll: { timeout: 20_000 } },
        },
      },
      { test: { name: 'lab', include: ['test/lab/**/*.test.ts'], ...withLabs } },
      { test: { name: 'full', include: ['test/full/**/*.test.ts'], ...withLabs } },
    ],
  },
});
