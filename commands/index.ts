import { deployCommand } from './deploy.ts';
import { etcdCommands } from './etcd.ts';
import type { Command } from './options.ts';
import { runsCommands } from './runs.ts';

export const commands: Command[] = [deployCommand, ...etcdCommands, ...runsCommands];
