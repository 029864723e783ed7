import { type Block, listed } from '../../src/common/blocks.ts';
import { Failure, Refusal, raise } from '../../src/common/errors.ts';
import { type Reconcilers, readReconcilers } from '../../src/kube/reconcilers.ts';
import { localDataOf, type RolloutTarget, readTemplate, whyUnsettled } from '../../src/kube/rollouts.ts';
import { type AnyWorkload, getWorkload, replicasOf } from '../../src/kube/workloads.ts';
import { done, type Loss, losses, type Plan, retry } from '../../src/runs/api/index.ts';
import { workloadStatus } from '../problems/buttons.ts';
import type { Step, World } from '../world.ts';
import { explainWorkload, readSurroundings } from './explain.ts';
import { isPartOfCluster, type Selection } from './selection.ts';

// What a restart, a scaling and a rollback of one workload share.

export interface Change {
  cluster: string;
  target: RolloutTarget;
  wanted: number;
  ready: number;
  /** How its pods are replaced, if they all go before the new ones come. */
  isAllAtOnce: boolean;
  /** The volumes that go with each pod. */
  localData: string[];
  undoers: string[];
}

export const nameOf = ({ target }: Change): string => `${target.namespace}/${target.name}`;

export async function observeChange(
  world: World,
  { cluster }: Selection,
  workload: AnyWorkload,
  whatUndoes: (workload: AnyWorkload, reconcilers: Reconcilers) => string[],
): Promise<Change> {
  const { kube } = world.cluster(cluster);
  const {
    kind,
    spec,
    metadata: { namespace, name, uid },
  } = workload;
  const target = { kind, namespace, name, uid };
  const [template, reconcilers] = await Promise.all([
    readTemplate(kube, target),
    readReconcilers(kube, namespace),
  ]);
  const { wanted, ready } = replicasOf(workload);
  return {
    ...{ cluster, target, wanted, ready },
    isAllAtOnce: spec.strategy.type === 'Recreate' || (kind !== 'Deployment' && wanted === 1),
    localData: localDataOf(template),
    undoers: whatUndoes(workload, reconcilers),
  };
}

/** A new template would change nothing that runs. */
export function requireRollsOut({ kind, metadata: { name }, spec }: AnyWorkload): void {
  if (spec.paused)
    throw new Refusal(
      `The rollout of the Deployment ${name} is paused. Resume it first, with kubectl rollout resume.`,
    );
  if (spec.updateStrategy.type === 'OnDelete')
    throw new Refusal(
      `The ${kind} ${name} replaces a pod only when that is deleted (OnDelete), so this would change nothing.`,
    );
}

export const lossesIn = (change: Change): Loss[] =>
  losses(
    'Data that lives with the pods is lost',
    change.localData.map((volume) => `${nameOf(change)}: ${volume}`),
  );

export function describeReplacement({ wanted, ready, isAllAtOnce }: Change): string {
  if (wanted === 0) return 'It has no replicas, so no pod changes.';
  const how =
    isAllAtOnce && ready > 0
      ? '⚠️ Its pods all go first, so it is down until the new ones are Ready.'
      : 'Its pods are replaced a few at a time.';
  return `It has ${ready} of ${wanted} Ready. ${how}`;
}

export function planChange(
  change: Change,
  own: { blocks: Block[]; label: string; boundTo: unknown; typed?: string },
): Plan {
  const { namespace, uid } = change.target;
  return {
    ...own,
    blocks: [...own.blocks, ...listed('⚠️ This may not last:', change.undoers, 5)],
    warnings: isPartOfCluster(namespace) ? [`${namespace} is part of the cluster itself.`] : [],
    disturbs: [nameOf(change)],
    boundTo: [uid, own.boundTo, change.isAllAtOnce, change.undoers],
  };
}

export async function readPlanned(world: World, { cluster, target }: Change): Promise<AnyWorkload> {
  const found = await getWorkload(world.cluster(cluster).kube, target);
  return found?.metadata.uid === target.uid
    ? found
    : raise(new Failure(`The ${target.kind} ${target.name} has been deleted or replaced.`));
}

interface Expectation {
  revision: boolean;
  /** False once something else has changed it back. */
  stillHolds(world: World): Promise<boolean>;
}

/** Until the workload has all its replicas, read back. If it doesn't get there, the failure says why. */
export function awaitResult(change: Change, { revision, stillHolds }: Expectation): Step {
  const { cluster, target } = change;
  const name = nameOf(change);
  return {
    id: 'await-result',
    title: `Wait for the pods of ${name}`,
    effect: 'read',
    timeoutMs: (world) => world.cluster(cluster).config.timeouts.gate,
    async act({ world }) {
      const workload = await readPlanned(world, change);
      if (!(await stillHolds(world)))
        throw new Failure(`Something else has changed ${name} again.`, {
          details: [...listed('It may be this:', change.undoers), workloadStatus(cluster, name)],
        });
      const problem = whyUnsettled(workload, { revision });
      const { wanted, ready } = replicasOf(workload);
      return problem ? retry(problem) : done(`${name} has ${ready} of ${wanted} Ready`);
    },
    async onTimeout({ world }, reason) {
      const around = await readSurroundings(world.cluster(cluster).kube, target.namespace);
      const { causes, next } = explainWorkload(cluster, await readPlanned(world, change), around);
      throw new Failure(`${name} has not got there: ${reason}.`, {
        details: [...causes, 'Kubernetes keeps trying.', ...next, workloadStatus(cluster, name)],
      });
    },
  };
}
