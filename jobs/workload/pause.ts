import { bullets, listed } from '../../src/common/blocks.ts';
import { Refusal } from '../../src/common/errors.ts';
import { readReconcilers, whatUndoesPause } from '../../src/kube/reconcilers.ts';
import { refOf, type Workload } from '../../src/kube/workloads.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { awaitPodsGone, type Scaled, scaleToZero } from '../steps/scale.ts';
import type { Runbook, World } from '../world.ts';
import {
  forgetPause,
  labelOf,
  readPauses,
  recordPause,
  type Selection,
  selection,
  selectWorkloads,
} from './selection.ts';

const PART_OF_THE_CLUSTER = /^(kube|longhorn|harvester|cattle(-.+)?)-system$/;

interface Pause {
  workloads: Scaled[];
  undoers: string[];
}

function requirePausable({ metadata, spec }: Workload): void {
  if (spec.persistentVolumeClaimRetentionPolicy?.whenScaled !== 'Delete') return;
  throw new Refusal(`Scaling ${metadata.name} down would delete its volumes.`, {
    details: ['Set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain first.'],
  });
}

async function observe(world: World, selected: Selection): Promise<Pause> {
  // A damaged record is refused before the plan.
  await readPauses(world, selected);
  const running = (await selectWorkloads(world, selected)).filter(({ spec }) => spec.replicas > 0);
  for (const workload of running) requirePausable(workload);
  const reconcilers = await readReconcilers(world.cluster(selected.cluster).kube, selected.namespace);
  return {
    workloads: running.map((workload) => ({ ...refOf(workload), replicas: workload.spec.replicas })),
    undoers: running.flatMap((workload) =>
      whatUndoesPause(workload, reconcilers).map((how) => `${workload.metadata.name}: ${how}`),
    ),
  };
}

function plan(selected: Selection, { workloads, undoers }: Pause): Plan | undefined {
  if (workloads.length === 0) return undefined;
  const isVital = PART_OF_THE_CLUSTER.test(selected.namespace);
  return {
    blocks: [
      { heading: `Pause ${labelOf(selected)}?` },
      ...(isVital ? [`⚠️ ${selected.namespace} is part of the cluster itself, which may stop working.`] : []),
      ...listed('⚠️ This may not last:', undoers, 5),
      ...(undoers.length > 0 ? [''] : []),
      ...bullets(
        workloads.map(({ kind, name, replicas }) => `${name} (${kind}): ${replicas} → 0`),
        workloads.length,
      ),
    ],
    label: 'Confirm pause',
    typed: isVital ? selected.namespace : undefined,
    boundTo: [workloads, undoers],
  };
}

export const workloadPause: Runbook<Selection> = {
  name: 'workload-pause',
  version: 2,
  kind: 'change',
  input: selection,
  title: (selected) => `Pause ${labelOf(selected)}`,

  async run(run, selected) {
    const { cluster, namespace, name } = selected;
    const { timeouts } = run.world.cluster(cluster).config;
    const { facts } = await run.phase<Pause>({
      id: 'pause',
      observe: ({ world }) => observe(world, selected),
      touches: () => [{ cluster, namespace }],
      plan: (seen) => plan(selected, seen),
      steps: ({ workloads }) =>
        workloads.length === 0
          ? []
          : [
              { ...recordPause(selected, workloads), undo: [forgetPause(selected, workloads)] },
              scaleToZero(cluster, workloads),
              awaitPodsGone(cluster, workloads, timeouts.drain),
            ],
    });
    const { workloads, undoers } = facts;
    const resume = `/workload resume namespace:${namespace}${name ? ` name:${name}` : ''}`;
    const severalClusters = Object.keys(run.world.config.clusters).length > 1;
    return {
      blocks:
        workloads.length === 0
          ? [`Nothing in ${labelOf(selected)} has replicas. Nothing to do.`]
          : [
              ...listed(
                'Paused:',
                workloads.map((workload) => `${workload.name}, which had ${workload.replicas}`),
                12,
              ),
              ...listed('⚠️ This may not last:', undoers, 5),
              'To bring it back:',
              { code: severalClusters ? `${resume} cluster:${cluster}` : resume },
            ],
      result: { workloads },
    };
  },
};
