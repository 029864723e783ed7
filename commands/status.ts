import { status } from '../jobs/status.ts';
import { starts } from '../src/dispatch/command.ts';
import type { Command } from './options.ts';

export const commands: Command[] = [
  {
    name: 'status',
    description: 'Every cluster on one screen, problems first, with what is running, waiting or frozen',
    role: 'viewer',
    docs: 'health.md',
    options: [],
    action: starts(status, () => ({ input: {} })),
  },
];
