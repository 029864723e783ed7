import { workloadPause } from '../jobs/workload/pause.ts';
import { workloadResume } from '../jobs/workload/resume.ts';
import type { Selection } from '../jobs/workload/selection.ts';
import type { Cluster } from '../jobs/world.ts';
import { UsageError } from '../src/common/errors.ts';
import { normalise } from '../src/common/names.ts';
import type { Given, Suggestion } from '../src/dispatch/command.ts';
import type { Metadata } from '../src/kube/objects.ts';
import {
  type Command,
  clusterIn,
  clusterOption,
  dryRunOption,
  type Option,
  onCluster,
  suggesting,
} from './options.ts';

const NAMESPACE = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/;

/** It becomes part of a URL and of a file's name. */
function namespaceFrom(typed: string): string {
  const namespace = normalise(typed);
  if (!NAMESPACE.test(namespace)) throw new UsageError('namespace must be letters, digits and "-".');
  return namespace;
}

async function suggestFrom(
  { name, recent }: Cluster,
  valuesOf: (workload: Metadata) => string[],
): Promise<Suggestion[]> {
  const workloads = (await recent.workloads?.get()) ?? [];
  return suggesting(name, [...new Set(workloads.flatMap(({ metadata }) => valuesOf(metadata)))].sort());
}

const options: Option[] = [
  {
    name: 'namespace',
    description: 'Which namespace',
    required: true,
    suggest: (world, given) => suggestFrom(clusterIn(world, given), ({ namespace }) => [namespace]),
  },
  {
    name: 'name',
    description: 'One Deployment or StatefulSet. Without it, all of them in the namespace',
    suggest: (world, given) =>
      suggestFrom(clusterIn(world, given), ({ namespace, name }) =>
        namespace === normalise(String(given.namespace)) ? [name] : [],
      ),
  },
  dryRunOption,
  clusterOption,
];

function selectionIn(given: Given): Omit<Selection, 'cluster'> {
  const name = given.optional('name');
  return { namespace: namespaceFrom(given.text('namespace')), name: name && normalise(name) };
}

export const commands: Command[] = [
  {
    name: 'workload pause',
    description: 'Scale Deployments and StatefulSets to zero, and record their replicas',
    role: 'operator',
    docs: 'migration.md#pausing-workloads',
    options,
    action: onCluster(workloadPause, selectionIn),
  },
  {
    name: 'workload resume',
    description: 'Give paused workloads their replicas back',
    role: 'operator',
    docs: 'migration.md#pausing-workloads',
    options,
    action: onCluster(workloadResume, selectionIn),
  },
];
