import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const SCENARIOS = 'test/scenarios/*.ts';

/** Vitest starts with the largest files. A scenario group's is small and takes longest, and would be left to run alone. */
class ScenariosFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId, project }: TestSpecification): number =>
      moduleId.includes('/test/scenarios/') ? 1 + Number(project.name === 'full') : 0;
    return (await super.sort(files)).sort((a, b) => rank(b) - rank(a));
  }
}

const withLabs = {
  globalSetup: 'test/support/install-tools.ts',
  testTimeout: 240_000,
  hookTimeout: 180_000,
  expect: { poll: { timeout: 60_000, interval: 150 } },
};

/** It exists only in the rig's sandbox, which `npm run test:real` makes, so no other command can run it. */
const real = {
  test: {
    name: 'real',
    include: ['test/real/**/*.test.ts', 'test/scenarios/recovery.ts'],
    globalSetup: 'test/real/loopback.ts',
    provide: { scenarios: 'undisturbed' },
    testTimeout: 900_000,
    hookTimeout: 600_000,
    expect: { poll: { timeout: 60_000, interval: 500 } },
  },
};

export default defineConfig({
  test: {
    // A lab mostly waits, but three at once would starve two cores.
    maxWorkers: 2,
    sequence: { sequencer: ScenariosFirst },
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/unit/**/*.test.ts'],
          globalSetup: 'test/support/install-redis.ts',
          // Importing the product afresh for each file would take longer than the tests do.
          isolate: false,
          testTimeout: 60_000,
          expect: { poll: { timeout: 20_000 } },
        },
      },
      { test: { name: 'lab', include: ['test/lab/**/*.test.ts'], ...withLabs } },
      {
        test: {
          name: 'runbooks',
          include: ['test/runbooks/**/*.test.ts', SCENARIOS],
          provide: { scenarios: 'undisturbed' },
          ...withLabs,
        },
      },
      {
        test: {
          name: 'full',
          include: ['test/full/**/*.test.ts', SCENARIOS],
          provide: { scenarios: 'killed' },
          ...withLabs,
        },
      },
      ...(process.env.SLIPWAY_RIG_WORK ? [real] : []),
    ],
  },
});
