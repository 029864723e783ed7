import { clusterCommands } from './cluster.ts';
import { deployCommand } from './deploy.ts';
import { etcdCommands } from './etcd.ts';
import { freezeCommands } from './freeze.ts';
import { nodeCommands } from './node.ts';
import type { Command } from './options.ts';
import { runsCommands } from './runs.ts';

export const commands: Command[] = [
  deployCommand,
  ...etcdCommands,
  ...nodeCommands,
  ...clusterCommands,
  ...freezeCommands,
  ...runsCommands,
];
