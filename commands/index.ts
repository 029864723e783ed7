import { clusterCommands } from './cluster.ts';
import { deployCommand } from './deploy.ts';
import { etcdCommands } from './etcd.ts';
import { freezeCommands } from './freeze.ts';
import { guestCommands } from './guest.ts';
import { helpCommand } from './help.ts';
import { hostCommands } from './host.ts';
import { nodeCommands } from './node.ts';
import type { Command } from './options.ts';
import { rolloutCommand } from './rollout.ts';
import { runsCommands } from './runs.ts';
import { workloadCommands } from './workload.ts';

export const commands: Command[] = [
  deployCommand,
  rolloutCommand,
  ...guestCommands,
  ...hostCommands,
  ...etcdCommands,
  ...nodeCommands,
  ...workloadCommands,
  ...clusterCommands,
  ...freezeCommands,
  ...runsCommands,
  helpCommand(() => commands),
];
