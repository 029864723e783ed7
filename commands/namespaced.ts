import type { Selection } from '../jobs/workload/selection.ts';
import { UsageError } from '../src/common/errors.ts';
import { normalise } from '../src/common/names.ts';
import type { Given, Values } from '../src/dispatch/command.ts';
import { brokenFirst, clusterIn, type Option, suggesting } from './options.ts';

// The options of commands on something in a namespace.

const NAMESPACE = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/;

export const namespaceOption: Option = {
  name: 'namespace',
  description: 'Which namespace',
  required: true,
  async suggest(world, given) {
    const { name, recent } = clusterIn(world, given);
    const namespaces = (await recent.workloads.get()).map(({ metadata }) => metadata.namespace);
    return brokenFirst(world, suggesting(name, [...new Set(namespaces)].sort()));
  },
};

export const namespaceTyped = ({ namespace }: Values): string => normalise(String(namespace));

export function workloadOption(description: string, { withDaemonSets = false } = {}): Option {
  return {
    name: 'name',
    description,
    async suggest(world, given) {
      const { name, recent } = clusterIn(world, given);
      const namespace = namespaceTyped(given);
      const own = (await recent.workloads.get()).filter(
        ({ kind, metadata }) => metadata.namespace === namespace && (withDaemonSets || kind !== 'DaemonSet'),
      );
      const names = [...new Set(own.map(({ metadata }) => metadata.name))].sort();
      return brokenFirst(world, suggesting(name, names), (value) => `${namespace}/${value}`);
    },
  };
}

/** It becomes part of a URL and a file's name. */
export function checkedNamespace(option: string, typed: string): string {
  if (NAMESPACE.test(normalise(typed))) return normalise(typed);
  throw new UsageError(`${option} must be letters, digits and "-".`);
}

/** Messages write `shop/web`, so that is taken in place of both options. */
export function selectionIn(given: Given): Omit<Selection, 'cluster'> {
  const [namespace = '', ...rest] = normalise(given.text('namespace')).split('/');
  checkedNamespace('namespace', namespace);
  const names = [...rest, given.optional('name') ?? []].flat().map(normalise);
  if (new Set(names).size > 1) throw new UsageError(`Give one name, and not ${names.join(' and ')}.`);
  return { namespace, name: names[0] };
}
