import { bullets, listed } from '../../src/common/blocks.ts';
import { readReconcilers, whatUndoesScaling } from '../../src/kube/reconcilers.ts';
import { refOf } from '../../src/kube/workloads.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { resumeWorkload } from '../problems/buttons.ts';
import { awaitPodsGone, type Scaled, scaleToZero } from '../steps/scale.ts';
import type { Runbook, World } from '../world.ts';
import {
  forgetPause,
  isPartOfCluster,
  labelOf,
  readPauses,
  recordPause,
  requireKeepsVolumes,
  type Selection,
  selection,
  selectWorkloads,
} from './selection.ts';

interface Pause {
  workloads: Scaled[];
  undoers: string[];
}

async function observe(world: World, selected: Selection): Promise<Pause> {
  // A damaged record is refused before the plan.
  await readPauses(world, selected);
  const running = (await selectWorkloads(world, selected)).filter(({ spec }) => spec.replicas > 0);
  for (const workload of running) requireKeepsVolumes(workload);
  const reconcilers = await readReconcilers(world.cluster(selected.cluster).kube, selected.namespace);
  return {
    workloads: running.map((workload) => ({ ...refOf(workload), replicas: workload.spec.replicas })),
    undoers: running.flatMap((workload) =>
      whatUndoesScaling(workload, reconcilers, 0).map((how) => `${workload.metadata.name}: ${how}`),
    ),
  };
}

function plan(selected: Selection, { workloads, undoers }: Pause): Plan | undefined {
  if (workloads.length === 0) return undefined;
  const isVital = isPartOfCluster(selected.namespace);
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
    const { cluster, namespace } = selected;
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
    return {
      blocks:
        workloads.length === 0
          ? [`Nothing in ${labelOf(selected)} has replicas. Nothing to do.`]
          : [
              `${labelOf(selected)} is paused.`,
              ...bullets(
                workloads.map((workload) => `${workload.name}, which had ${workload.replicas}`),
                12,
              ),
              ...listed('⚠️ This may not last:', undoers, 5),
              resumeWorkload(cluster, labelOf(selected)),
            ],
      result: { workloads },
    };
  },
};
