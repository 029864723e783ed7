import { deploy } from '../jobs/deploy.ts';
import { flakeOf } from '../jobs/steps/build-runner.ts';
import { UsageError } from '../src/common/errors.ts';
import { allGuests, findGuest, findHost } from '../src/config/inventory.ts';
import { checkRef } from '../src/hosts/flake.ts';
import { starting } from '../src/requests/command.ts';
import { type Command, dryRunOption, suggesting } from './options.ts';

export const deployCommand: Command = {
  name: 'deploy',
  description: 'Build a microVM guest and restart it on the new runner, with a rollback if it fails',
  role: 'operator',
  options: [
    {
      name: 'guest',
      description: 'The guest to deploy',
      required: true,
      suggest: ({ config }) =>
        allGuests(config).map(({ name, host, cluster }) => ({
          value: name,
          label: `${name} on ${host}`,
          cluster,
        })),
    },
    {
      name: 'host',
      description: "The guest's physical host, as a cross-check",
      suggest({ config }, { guest }) {
        const { cluster, host } = findGuest(config, String(guest));
        return suggesting(cluster, [host]);
      },
    },
    {
      name: 'ref',
      description: 'A branch, tag or commit of the configured flake',
      suggest(world, { guest }) {
        const { cluster } = findGuest(world.config, String(guest));
        const { ref, allowedRefs } = flakeOf(world, cluster);
        return suggesting(cluster, [ref, ...allowedRefs.filter((pattern) => /^[\w./-]+$/.test(pattern))]);
      },
    },
    dryRunOption,
    { name: 'rejoin', description: 'Bring back a guest that /node remove took out', isFlag: true },
  ],

  start(given, world) {
    const guest = findGuest(world.config, given.text('guest'));
    const [host] = findHost(world.config, given.optional('host') ?? guest.host);
    if (host !== guest.host) {
      throw new UsageError(
        `${guest.name} lives on ${guest.host}, not on ${host}. Its disks don't move with a deploy.`,
      );
    }
    const flake = flakeOf(world, guest.cluster);
    const ref = given.optional('ref');
    if (ref !== undefined) checkRef(flake, ref);
    return starting(deploy, { guest: guest.name, ref, rejoin: given.flag('rejoin') }, guest.cluster);
  },
};
