import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** Vitest starts with the largest files. A sweep's is tiny and takes longest, and would be left to run alone. */
class SweepsFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isSweep = ({ moduleId }: TestSpecification): number =>
      Number(/\/crash-[\w-]+\.test/.test(moduleId));
    return (await super.sort(files)).sort((a, b) => isSweep(b) - isSweep(a));
  }
}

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
    sequence: { sequencer: SweepsFirst },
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
      { test: { name: 'runbooks', include: ['test/runbooks/**/*.test.ts'], ...withLabs } },
      { test: { name: 'full', include: ['test/full/**/*.test.ts'], ...withLabs } },
    ],
  },
});
