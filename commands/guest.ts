import { guestBuild } from '../jobs/guest/build.ts';
import { guestList } from '../jobs/guest/list.ts';
import { guestLogs } from '../jobs/guest/logs.ts';
import { guestRestart } from '../jobs/guest/restart.ts';
import { guestStop } from '../jobs/guest/stop.ts';
import type { Runbook } from '../jobs/world.ts';
import { findGuest } from '../src/config/inventory.ts';
import { starting } from '../src/dispatch/command.ts';
import {
  type Command,
  clusterOption,
  dryRunOption,
  guestOption,
  onCluster,
  refIn,
  refOption,
} from './options.ts';

function onGuest<Input extends { guest: string }>(
  runbook: Runbook<Input>,
  rest: Omit<Input, 'guest'>,
): Command['start'] {
  return (given, { config }) => {
    const { name, cluster } = findGuest(config, given.text('guest'));
    return { runbook, input: { ...rest, guest: name }, cluster };
  };
}

const changing = (name: string, description: string, start: Command['start']): Command => ({
  name: `guest ${name}`,
  description,
  role: 'operator',
  options: [guestOption, dryRunOption],
  start,
});

export const guestCommands: Command[] = [
  {
    name: 'guest list',
    description: 'List the guests by physical host, and which are behind',
    role: 'viewer',
    options: [clusterOption],
    start: onCluster(guestList, () => ({})),
  },
  {
    name: 'guest logs',
    description: "Attach the recent journal of a guest's unit",
    role: 'viewer',
    options: [guestOption],
    start: onGuest(guestLogs, {}),
  },
  {
    name: 'guest build',
    description: 'Build a guest and show the diff, without deploying it',
    role: 'operator',
    options: [guestOption, refOption((world, { guest }) => findGuest(world.config, String(guest)).cluster)],
    start(given, world) {
      const { name, cluster } = findGuest(world.config, given.text('guest'));
      return starting(guestBuild, { guest: name, ref: refIn(given, world, cluster) }, cluster);
    },
  },
  changing('start', 'Start a stopped guest, and gate it', onGuest(guestRestart, { action: 'start' })),
  changing('stop', 'Drain a guest, and stop it on its host', onGuest(guestStop, {})),
  changing('restart', 'Drain a guest, restart it, and gate it', onGuest(guestRestart, { action: 'restart' })),
  changing(
    'rollback',
    'Put a guest back on the runner before this one',
    onGuest(guestRestart, { action: 'rollback' }),
  ),
];
