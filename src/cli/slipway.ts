#!/usr/bin/env node
import { CommanderError } from 'commander';
import { explain, Failure, Unreachable, UsageError } from '../common/errors.ts';
import { program } from './program.ts';

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
  } else {
    const isExpected = [UsageError, Failure, Unreachable].some((type) => error instanceof type);
    console.error(isExpected ? explain(error) : error);
    process.exitCode = error instanceof UsageError ? 2 : 1;
  }
}
// A connection to a frozen machine must not keep a finished command alive.
process.stdout.write('', () => process.exit());
