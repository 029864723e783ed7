import { deploy } from '../jobs/deploy.ts';
import { UsageError } from '../src/common/errors.ts';
import { findGuest, findHost } from '../src/config/inventory.ts';
import { starts } from '../src/dispatch/command.ts';
import {
  atOption,
  type Command,
  dryRunOption,
  guestOption,
  refIn,
  refOption,
  suggesting,
} from './options.ts';

export const commands: Command[] = [
  {
    name: 'deploy',
    description: 'Build a microVM guest and restart it on the new runner, with a rollback if it fails',
    role: 'operator',
    docs: 'deploy.md',
    options: [
      guestOption,
      {
        name: 'host',
        description: "The guest's physical host, as a cross-check",
        suggest({ config }, { guest }) {
          const { cluster, host } = findGuest(config, String(guest));
          return suggesting(cluster, [host]);
        },
      },
      refOption((world, { guest }) => findGuest(world.config, String(guest)).cluster),
      dryRunOption,
      { name: 'rejoin', description: 'Bring back a guest that /node remove took out', isFlag: true },
      atOption,
    ],

    action: starts(deploy, (given, world) => {
      const guest = findGuest(world.config, given.text('guest'));
      const [host] = findHost(world.config, given.optional('host') ?? guest.host);
      if (host !== guest.host) {
        throw new UsageError(
          `${guest.name} lives on ${guest.host}, not on ${host}. Its disks don't move with a deploy.`,
        );
      }
      const ref = refIn(given, world, guest.cluster);
      return { input: { guest: guest.name, ref, rejoin: given.flag('rejoin') }, cluster: guest.cluster };
    }),
  },
];
