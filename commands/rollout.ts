import { rollout } from '../jobs/rollout.ts';
import { UsageError } from '../src/common/errors.ts';
import { pickName } from '../src/common/names.ts';
import { findCluster, findGuest } from '../src/config/inventory.ts';
import { starts } from '../src/dispatch/command.ts';
import {
  atOption,
  type Command,
  clusterIn,
  clusterOption,
  continuing,
  dryRunOption,
  namesIn,
  refIn,
  refOption,
  suggesting,
} from './options.ts';

export const commands: Command[] = [
  {
    name: 'rollout',
    description: "Deploy a cluster's guests at one commit, one at a time",
    role: 'operator',
    docs: 'rollouts.md',
    options: [
      clusterOption,
      {
        name: 'guests',
        description: 'Only these, separated by commas',
        suggest(world, given) {
          const { name, config } = clusterIn(world, given);
          return suggesting(name, continuing(given.guests, Object.keys(config.guests)));
        },
      },
      refOption((world, given) => clusterIn(world, given).name),
      dryRunOption,
      atOption,
    ],

    action: starts(rollout, (given, world) => {
      const typed = given.optional('guests');
      const [first] = namesIn(typed ?? '');
      const [cluster, config] = findCluster(
        world.config,
        given.optional('cluster') ?? (first && findGuest(world.config, first).cluster),
      );
      const guests =
        typed === undefined
          ? undefined
          : namesIn(typed).map((name) => pickName('guest', name, Object.keys(config.guests)));
      if (guests?.length === 0) throw new UsageError('guests must name at least one guest.');
      return { input: { cluster, guests, ref: refIn(given, world, cluster) }, cluster };
    }),
  },
];
