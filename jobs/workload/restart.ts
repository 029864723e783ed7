import { Refusal } from '../../src/common/errors.ts';
import { whatUndoesRestart } from '../../src/kube/reconcilers.ts';
import { readTemplate, restart, restartedAt } from '../../src/kube/rollouts.ts';
import { done } from '../../src/runs/api/index.ts';
import type { Runbook, Step, World } from '../world.ts';
import {
  awaitResult,
  type Change,
  describeReplacement,
  lossesIn,
  nameOf,
  observeChange,
  planChange,
  requireRollsOut,
} from './rolling.ts';
import { labelOf, onlyOne, type Selection, selectAnyWorkloads, selection } from './selection.ts';

/** `at` is fixed before the first try, so that a resumed run restarts nothing twice. */
type Restart = Change & { at: string };

async function observe(world: World, selected: Selection): Promise<Restart> {
  const workload = onlyOne(await selectAnyWorkloads(world, selected), selected);
  requireRollsOut(workload);
  const change = await observeChange(world, selected, workload, whatUndoesRestart);
  if (change.wanted === 0)
    throw new Refusal(`${nameOf(change)} has no replicas, so there is nothing to restart.`);
  return { ...change, at: new Date().toISOString() };
}

function steps(facts: Restart): Step[] {
  const { cluster, target, at } = facts;
  const isMarked = async (world: World): Promise<boolean> =>
    restartedAt(await readTemplate(world.cluster(cluster).kube, target)) === at;
  const mark: Step = {
    id: 'restart',
    title: `Restart ${nameOf(facts)}`,
    effect: 'reversible',
    destroys: lossesIn(facts),
    isDone: ({ world }) => isMarked(world),
    act: ({ world }) =>
      restart(world.cluster(cluster).kube, target, at).then(() =>
        done(`Began to replace the pods of ${nameOf(facts)}`),
      ),
  };
  // With its mark taken off, the pods are replaced all the same.
  return [mark, awaitResult(facts, { revision: true, stillHolds: async () => true })];
}

export const workloadRestart: Runbook<Selection> = {
  name: 'workload-restart',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input: selection,
  title: (selected) => `Restart ${labelOf(selected)}`,

  async run(run, selected) {
    const { facts, steps: records } = await run.phase<Restart>({
      id: 'restart',
      observe: ({ world }) => observe(world, selected),
      touches: () => [{ cluster: selected.cluster, namespace: selected.namespace }],
      plan: (seen) =>
        planChange(seen, {
          blocks: [{ heading: `Restart ${nameOf(seen)}?` }, describeReplacement(seen)],
          label: 'Confirm restart',
          boundTo: null,
        }),
      steps,
    });
    return { blocks: [`${nameOf(facts)} has restarted.`, `${records.at(-1)?.note}.`], result: facts.target };
  },
};
