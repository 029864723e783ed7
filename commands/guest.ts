import { guestBuild } from '../jobs/guest/build.ts';
import { guestList } from '../jobs/guest/list.ts';
import { guestLogs } from '../jobs/guest/logs.ts';
import { guestRestart } from '../jobs/guest/restart.ts';
import { guestStop } from '../jobs/guest/stop.ts';
import type { Runbook } from '../jobs/world.ts';
import { findGuest } from '../src/config/inventory.ts';
import { starts } from '../src/dispatch/command.ts';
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
): Command['action'] {
  return starts(runbook, (given, { config }) => {
    const { name, cluster } = findGuest(config, given.text('guest'));
    return { input: { ...rest, guest: name } as Input, cluster };
  });
}

const changing = (name: string, description: string, action: Command['action']): Command => ({
  name: `guest ${name}`,
  description,
  role: 'operator',
  docs: 'guests.md',
  options: [guestOption, dryRunOption],
  action,
});

export const commands: Command[] = [
  {
    name: 'guest list',
    description: 'List the guests by physical host, and which are behind',
    role: 'viewer',
    docs: 'guests.md',
    options: [clusterOption],
    action: onCluster(guestList, () => ({})),
  },
  {
    name: 'guest logs',
    description: "Attach the recent journal of a guest's unit",
    role: 'viewer',
    docs: 'guests.md',
    options: [guestOption],
    action: onGuest(guestLogs, {}),
  },
  {
    name: 'guest build',
    description: 'Build a guest and show the diff, without deploying it',
    role: 'operator',
    docs: 'guests.md',
    options: [guestOption, refOption((world, { guest }) => findGuest(world.config, String(guest)).cluster)],
    action: starts(guestBuild, (given, world) => {
      const { name, cluster } = findGuest(world.config, given.text('guest'));
      return { input: { guest: name, ref: refIn(given, world, cluster) }, cluster };
    }),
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
