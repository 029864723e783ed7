import { z } from 'zod';
import { messageOf, Refusal, UsageError } from '../../src/common/errors.ts';
import { firstFew } from '../../src/common/format.ts';
import { pickName } from '../../src/common/names.ts';
import {
  type AnyWorkload,
  listAllWorkloads,
  listNamespaces,
  listWorkloads,
  type Workload,
} from '../../src/kube/workloads.ts';
import { skipped, warned } from '../../src/runs/api/index.ts';
import { pausesOf } from '../../src/state/pauses.ts';
import type { Scaled } from '../steps/scale.ts';
import type { Step, World } from '../world.ts';

export const selection = z.object({
  cluster: z.string(),
  namespace: z.string(),
  name: z.string().optional(),
});
export type Selection = z.output<typeof selection>;

export const labelOf = ({ namespace, name }: Selection): string =>
  name ? `${namespace}/${name}` : namespace;

export const isPartOfCluster = (namespace: string): boolean =>
  /^(kube|longhorn|harvester|cattle(-.+)?)-system$/.test(namespace);

export function requireKeepsVolumes({ metadata, spec }: Workload): void {
  if (spec.persistentVolumeClaimRetentionPolicy?.whenScaled !== 'Delete') return;
  throw new Refusal(`Scaling ${metadata.name} down would delete its volumes.`, {
    details: ['Set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain first.'],
  });
}

export async function readPauses(world: World, selected: Selection): Promise<Scaled[]> {
  return (await pausesOf(world.config, selected).read())?.workloads ?? [];
}

/** A Deployment and a StatefulSet can share a name, and then both are meant. */
export async function selectWorkloads(
  world: World,
  { cluster, namespace, name }: Selection,
): Promise<Workload[]> {
  const { kube } = world.cluster(cluster);
  const all = await listWorkloads(kube, pickName('namespace', namespace, await listNamespaces(kube)));
  return named(`Deployment or StatefulSet in ${namespace}`, name, all);
}

function named<W extends AnyWorkload>(noun: string, name: string | undefined, all: W[]): W[] {
  if (name === undefined) return all;
  const picked = pickName(
    noun,
    name,
    all.map(({ metadata }) => metadata.name),
  );
  return all.filter(({ metadata }) => metadata.name === picked);
}

/** DaemonSets too. */
export async function selectAnyWorkloads(
  world: World,
  { cluster, namespace, name }: Selection,
): Promise<AnyWorkload[]> {
  const { kube } = world.cluster(cluster);
  const all = await listAllWorkloads(kube, pickName('namespace', namespace, await listNamespaces(kube)));
  return named(`workload in ${namespace}`, name, all);
}

/** For a command that changes one workload. */
export function onlyOne<W extends AnyWorkload>(found: W[], { namespace, name }: Selection): W {
  const [first, ...others] = found;
  if (first && others.length === 0) return first;
  if (!first) throw new UsageError(`${namespace} has no workload.`);
  if (name)
    throw new Refusal(
      `A ${found.map(({ kind }) => kind).join(' and a ')} in ${namespace} are both called ${name}. Use kubectl for these.`,
    );
  throw new UsageError(
    `Name a workload in ${namespace}: ${firstFew(found.map(({ metadata }) => metadata.name))}.`,
  );
}

async function rewrite(world: World, selected: Selection, drop: Scaled[], add: Scaled[]): Promise<void> {
  const recorded = await readPauses(world, selected);
  const others = recorded.filter(
    (kept) => !drop.some(({ kind, name }) => kind === kept.kind && name === kept.name),
  );
  if (others.length === recorded.length && add.length === 0) return;
  const workloads = [...others, ...add];
  const file = pausesOf(world.config, selected);
  await (workloads.length > 0 ? file.write({ workloads }) : file.remove());
}

export function recordPause(selected: Selection, workloads: Scaled[]): Step {
  return {
    id: 'record-pause',
    title: 'Record their replicas',
    effect: 'reversible',
    act: ({ world }) => rewrite(world, selected, workloads, workloads).then(() => skipped()),
  };
}

export function forgetPause(selected: Selection, workloads: Scaled[]): Step {
  return {
    id: 'forget-pause',
    title: 'Forget the recorded replicas',
    effect: 'reversible',
    // The replicas are back by now, and a record that is left over only shows as overtaken.
    act: ({ world }) =>
      rewrite(world, selected, workloads, []).then(
        () => skipped(),
        (error) => warned(messageOf(error)),
      ),
  };
}
