import { z } from 'zod';
import { listed } from '../../src/common/blocks.ts';
import { whatUndoesScaling } from '../../src/kube/reconcilers.ts';
import { readScale, refOf, scale, type WorkloadRef } from '../../src/kube/workloads.ts';
import { done, type Plan } from '../../src/runs/api/index.ts';
import { scaleWorkload } from '../problems/buttons.ts';
import type { Runbook, Step, World } from '../world.ts';
import { awaitResult, type Change, lossesIn, nameOf, observeChange, planChange } from './rolling.ts';
import {
  isPartOfCluster,
  labelOf,
  onlyOne,
  requireKeepsVolumes,
  selection,
  selectWorkloads,
} from './selection.ts';

const input = selection.extend({ replicas: z.number() });
type Input = z.output<typeof input>;

type Scaling = Change & { target: WorkloadRef; replicas: number };

async function observe(world: World, { replicas, ...selected }: Input): Promise<Scaling> {
  const workload = onlyOne(await selectWorkloads(world, selected), selected);
  if (replicas < workload.spec.replicas) requireKeepsVolumes(workload);
  const change = await observeChange(world, selected, workload, (...both) =>
    whatUndoesScaling(...both, replicas),
  );
  return { ...change, target: refOf(workload), replicas };
}

function plan(facts: Scaling): Plan | undefined {
  const { wanted, ready, replicas, target } = facts;
  if (wanted === replicas) return undefined;
  return planChange(facts, {
    blocks: [
      { heading: `Scale ${nameOf(facts)} from ${wanted} to ${replicas}?` },
      `It has ${ready} of ${wanted} Ready.`,
      ...(replicas === 0 ? ['⚠️ It is down until it is scaled up again.'] : []),
    ],
    label: 'Confirm scaling',
    typed: replicas === 0 && isPartOfCluster(target.namespace) ? target.namespace : undefined,
    boundTo: [wanted, replicas],
  });
}

function steps(facts: Scaling): Step[] {
  const { cluster, target, wanted, replicas } = facts;
  if (wanted === replicas) return [];
  const isScaled = async (world: World): Promise<boolean> =>
    (await readScale(world.cluster(cluster).kube, target))?.replicas === replicas;
  const change: Step = {
    id: 'scale',
    title: `Scale ${nameOf(facts)} to ${replicas}`,
    effect: 'reversible',
    destroys: replicas < wanted ? lossesIn(facts) : [],
    disrupts: replicas === 0 ? { action: 'stop', cluster, workloads: [target] } : undefined,
    isDone: ({ world }) => isScaled(world),
    act: ({ world }) =>
      scale(world.cluster(cluster).kube, target, replicas).then(() =>
        done(`Scaled ${nameOf(facts)} from ${wanted} to ${replicas}`),
      ),
  };
  return [change, awaitResult(facts, { revision: false, stillHolds: isScaled })];
}

export const workloadScale: Runbook<Input> = {
  name: 'workload-scale',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: (given) => `Scale ${labelOf(given)} to ${given.replicas}`,

  async run(run, given) {
    const { cluster, namespace, replicas } = given;
    const { facts } = await run.phase<Scaling>({
      id: 'scale',
      observe: ({ world }) => observe(world, given),
      touches: () => [{ cluster, namespace }],
      plan,
      steps,
    });
    const name = nameOf(facts);
    return {
      blocks:
        facts.wanted === replicas
          ? [`${name} wants ${replicas} already. Nothing to do.`]
          : [
              replicas > 0 ? `${name} has ${replicas} of ${replicas} Ready.` : `${name} has no replicas now.`,
              ...listed('⚠️ This may not last:', facts.undoers, 5),
              scaleWorkload(cluster, name, facts.wanted),
            ],
      result: { ...facts.target, from: facts.wanted, replicas },
    };
  },
};
