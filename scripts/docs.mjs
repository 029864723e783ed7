import { readFileSync, writeFileSync } from 'node:fs';
import { commands } from '../dist/commands/index.js';
import { program } from '../dist/src/cli/program.js';
import { usageOf } from '../dist/src/dispatch/command-text.js';
import { withCommandTables } from './command-tables.mjs';

const page = 'docs/commands.md';
writeFileSync(page, withCommandTables(readFileSync(page, 'utf8'), { commands, program, usageOf }));
