import type { World } from '../jobs/world.ts';
import { findCluster } from '../src/config/inventory.ts';
import type * as requests from '../src/requests/command.ts';

export type Command = requests.Command<World>;
export type Option = requests.Option<World>;

export const suggesting = (values: string[]): requests.Suggestion[] => values.map((value) => ({ value }));

export const clusterOption: Option = {
  name: 'cluster',
  description: 'Which cluster, if there are several',
  suggest: ({ config }) => suggesting(Object.keys(config.clusters)),
};

export const dryRunOption: Option = { name: 'dry-run', description: 'Show the plan and stop', isFlag: true };

export function clusterFrom(given: requests.Given, { config }: World): string {
  return findCluster(config, given.optional('cluster'))[0];
}
