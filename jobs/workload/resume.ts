import { bullets, listed } from '../../src/common/blocks.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { workloadStatus } from '../problems/buttons.ts';
import { awaitAvailable, type Scaled, scaleBack } from '../steps/scale.ts';
import type { Runbook, World } from '../world.ts';
import { forgetPause, labelOf, readPauses, type Selection, selection, selectWorkloads } from './selection.ts';

interface Resumption {
  due: Scaled[];
  /** Recorded, but no longer as the pause left them. */
  overtaken: (Scaled & { why: string })[];
}

async function observe(world: World, selected: Selection): Promise<Resumption> {
  const present = await selectWorkloads(world, selected);
  const recorded = (await readPauses(world, selected)).filter(
    ({ name }) => selected.name === undefined || name === selected.name,
  );
  const overtaken = recorded.flatMap((paused) => {
    const now = present.find(({ metadata }) => metadata.uid === paused.uid)?.spec.replicas;
    if (now === 0) return [];
    return {
      ...paused,
      why: now ? `is at ${now} already` : `was deleted or replaced; it had ${paused.replicas}`,
    };
  });
  return { due: recorded.filter(({ uid }) => !overtaken.some((other) => other.uid === uid)), overtaken };
}

const describeOvertaken = ({ overtaken }: Resumption): string[] =>
  overtaken.map(({ name, why }) => `${name} ${why}`);

function plan(selected: Selection, facts: Resumption): Plan | undefined {
  if (facts.due.length + facts.overtaken.length === 0) return undefined;
  return {
    blocks: [
      { heading: `Resume ${labelOf(selected)}?` },
      ...bullets(
        facts.due.map(({ kind, name, replicas }) => `${name} (${kind}): 0 → ${replicas}`),
        facts.due.length,
      ),
      ...listed('Left as they are, and no longer counted as paused:', describeOvertaken(facts), 5),
    ],
    label: 'Confirm resume',
    boundTo: facts,
  };
}

export const workloadResume: Runbook<Selection> = {
  name: 'workload-resume',
  version: 2,
  kind: 'change',
  ignoresWindows: true,
  input: selection,
  title: (selected) => `Resume ${labelOf(selected)}`,
  next: (selected, { kind }) =>
    kind === 'failure' ? [workloadStatus(selected.cluster, labelOf(selected))] : [],

  async run(run, selected) {
    const { cluster, namespace } = selected;
    const { timeouts } = run.world.cluster(cluster).config;
    const { facts } = await run.phase<Resumption>({
      id: 'resume',
      observe: ({ world }) => observe(world, selected),
      touches: () => [{ cluster, namespace }],
      plan: (seen) => plan(selected, seen),
      steps: ({ due, overtaken }) => [
        ...(due.length > 0 ? [scaleBack(cluster, due)] : []),
        ...(due.length + overtaken.length > 0 ? [forgetPause(selected, [...due, ...overtaken])] : []),
        ...(due.length > 0 ? [awaitAvailable(cluster, due, timeouts.gate)] : []),
      ],
    });
    const blocks = [
      ...listed(
        `${labelOf(selected)} runs again.`,
        facts.due.map(({ name, replicas }) => `${name}, with ${replicas}`),
        12,
      ),
      ...listed('Left as they are:', describeOvertaken(facts), 5),
    ];
    return {
      blocks:
        blocks.length > 0 ? blocks : [`Slipway has paused nothing in ${labelOf(selected)}. Nothing to do.`],
      result: { workloads: facts.due },
    };
  },
};
