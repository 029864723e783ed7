import { recallAlerts } from '../jobs/scheduled/alerts/index.ts';
import { flakeOf } from '../jobs/steps/nix/build.ts';
import type { Cluster, Runbook, World } from '../jobs/world.ts';
import { raise, UsageError } from '../src/common/errors.ts';
import { normalise } from '../src/common/names.ts';
import { withDeadline } from '../src/common/time.ts';
import { allGuests, findCluster } from '../src/config/inventory.ts';
import { duration } from '../src/config/values.ts';
import type * as requests from '../src/dispatch/command.ts';
import { starts } from '../src/dispatch/command.ts';
import { checkRef, refMeantBy } from '../src/nix/flake.ts';
import type { Actor } from '../src/policy/roles.ts';

export type Command = requests.Command<World>;
export type Option = requests.Option<World>;

export const suggesting = (cluster: string, values: string[]): requests.Suggestion[] =>
  values.map((value) => ({ value, cluster }));

export const namesIn = (list: string): string[] => list.split(/[\s,]+/).filter(Boolean);

/** A half-typed list, with each name that can come next. */
export function continuing(list: string | boolean | undefined, names: string[]): string[] {
  const typed = String(list ?? '')
    .replace(/\s*,\s*/g, ',')
    .replace(/[^,]*$/, '');
  return names
    .filter((name) => !namesIn(typed).includes(name))
    .map((name) => typed + name)
    .filter((value) => value.length <= 100);
}

/** Autocomplete must not wait for Redis. */
const RECALL_WITHIN_MS = 300;

/** By the watch's last look. `subjectOf` gives the name that a problem would know a value by. */
export async function brokenFirst(
  world: World,
  suggestions: requests.Suggestion[],
  subjectOf = (value: string): string => value,
): Promise<requests.Suggestion[]> {
  const memory = await withDeadline(recallAlerts(world), RECALL_WITHIN_MS, 'Redis').catch(() => undefined);
  const ranked = suggestions.map((suggestion) => {
    const { value, label = value, cluster = '' } = suggestion;
    const own = (memory?.sources[cluster]?.tracked ?? [])
      .map(({ problem }) => problem)
      .filter(({ subjects }) => subjects?.some((name) => `${name}/`.startsWith(`${subjectOf(value)}/`)));
    const worst = own.find(({ isBroken }) => isBroken) ?? own[0];
    if (!worst) return { rank: 2, suggestion };
    return {
      rank: worst.isBroken ? 0 : 1,
      suggestion: { ...suggestion, label: `${worst.isBroken ? '🔴' : '🟡'} ${label}` },
    };
  });
  return ranked.sort((a, b) => a.rank - b.rank).map(({ suggestion }) => suggestion);
}

export const parseDuration = (name: string, text: string): number =>
  duration.safeParse(normalise(text)).data ??
  raise(new UsageError(`${name} must be a duration with a unit, such as 10m.`));

export function durationIn(given: requests.Given, name: string): number | undefined {
  const text = given.optional(name);
  return text === undefined ? undefined : parseDuration(name, text);
}

/** The same suggestions for every cluster. */
export const oneOf =
  (values: readonly string[]): Option['suggest'] =>
  () =>
    values.map((value) => ({ value, cluster: undefined }));

export const clusterOption: Option = {
  name: 'cluster',
  description: 'Which cluster, if there are several',
  suggest: ({ config }) => Object.keys(config.clusters).map((cluster) => ({ value: cluster, cluster })),
};

export const dryRunOption: Option = { name: 'dry-run', description: 'Show the plan and stop', isFlag: true };

export const atOption: Option = { name: 'at', description: 'Start later: 02:00, tomorrow 2am or sat 03:00' };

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
  suggest: (world) =>
    brokenFirst(
      world,
      allGuests(world.config).map(({ name, host, cluster }) => ({
        value: name,
        label: `${name} on ${host}`,
        cluster,
      })),
    ),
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
