import { flakeOf } from '../jobs/steps/nix/build.ts';
import type { Cluster, Runbook, World } from '../jobs/world.ts';
import { allGuests, findCluster } from '../src/config/inventory.ts';
import type * as requests from '../src/dispatch/command.ts';
import { starts } from '../src/dispatch/command.ts';
import { checkRef, refMeantBy } from '../src/nix/flake.ts';
import type { Actor } from '../src/policy/roles.ts';

export type Command = requests.Command<World>;
export type Option = requests.Option<World>;

export const suggesting = (cluster: string, values: string[]): requests.Suggestion[] =>
  values.map((value) => ({ value, cluster }));

export const clusterOption: Option = {
  name: 'cluster',
  description: 'Which cluster, if there are several',
  suggest: ({ config }) => Object.keys(config.clusters).map((cluster) => ({ value: cluster, cluster })),
};

export const dryRunOption: Option = { name: 'dry-run', description: 'Show the plan and stop', isFlag: true };

/** The cluster that a half-typed command is about. */
export function clusterIn(world: World, { cluster }: requests.Values): Cluster {
  return world.cluster(findCluster(world.config, cluster?.toString())[0]);
}

/** Starts a runbook on the named cluster, or on the only one. */
export function onCluster<Input extends { cluster: string }>(
  runbook: Runbook<Input>,
  rest: (given: requests.Given, cluster: Cluster, requester: Actor) => Omit<Input, 'cluster'>,
): Command['action'] {
  return starts(runbook, (given, world, requester) => {
    const [cluster] = findCluster(world.config, given.optional('cluster'));
    return { input: { ...rest(given, world.cluster(cluster), requester), cluster } as Input, cluster };
  });
}

export const guestOption: Option = {
  name: 'guest',
  description: 'Which microVM guest',
  required: true,
  suggest: ({ config }) =>
    allGuests(config).map(({ name, host, cluster }) => ({
      value: name,
      label: `${name} on ${host}`,
      cluster,
    })),
};

export function refOption(clusterOf: (world: World, given: requests.Values) => string): Option {
  return {
    name: 'ref',
    description: 'A branch, tag or commit of the configured flake',
    suggest(world, given) {
      const cluster = clusterOf(world, given);
      const { ref, allowedRefs } = flakeOf(world, cluster);
      return suggesting(cluster, [ref, ...allowedRefs.filter((pattern) => /^[\w./-]+$/.test(pattern))]);
    },
  };
}

export function refIn(given: requests.Given, world: World, cluster: string): string | undefined {
  const [flake, ref] = [flakeOf(world, cluster), given.optional('ref')];
  if (ref === undefined) return undefined;
  const meant = refMeantBy(flake, ref);
  checkRef(flake, meant);
  return meant;
}
