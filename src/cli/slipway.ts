#!/usr/bin/env node
import { CommanderError } from 'commander';
import { plainText } from '../common/blocks.ts';
import { Failure, messageOf, Unreachable, UsageError } from '../common/errors.ts';
import { program } from './program.ts';

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
  } else {
    const isExpected = [UsageError, Failure, Unreachable].some((type) => error instanceof type);
    const details = error instanceof Failure ? (error.explanation.details ?? []) : [];
    console.error(isExpected ? plainText([messageOf(error), ...details]) : error);
    process.exitCode = error instanceof UsageError ? 2 : 1;
  }
}
// A connection to a frozen machine must not keep a finished command alive.
process.stdout.write('', () => process.exit());
