import { z } from 'zod';
import { messageOf } from '../../src/common/errors.ts';
import { pickName } from '../../src/common/names.ts';
import { listNamespaces, listWorkloads, type Workload } from '../../src/kube/workloads.ts';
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
  if (name === undefined) return all;
  const picked = pickName(
    `Deployment or StatefulSet in ${namespace}`,
    name,
    all.map(({ metadata }) => metadata.name),
  );
  return all.filter(({ metadata }) => metadata.name === picked);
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
