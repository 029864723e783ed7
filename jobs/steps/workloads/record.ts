import { Unreachable } from '../../../src/common/errors.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { listPods } from '../../../src/kube/nodes.ts';
import type { Pod } from '../../../src/kube/objects.ts';
import {
  isReplicaOf,
  isServing,
  isStarting,
  type Replicas,
  replicasOn,
  whyNotReady,
} from '../../../src/kube/replicas.ts';
import type { Memo, Outcome } from '../../../src/runs/api/index.ts';
import { retry, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Step, StepContext, World } from '../../world.ts';
import { apiFor, type ClusterNode } from '../drain/node.ts';

/** The workloads with a replica on the node, as they were before it was taken out of service. */
export const replicasBefore = (node: string): Memo<Replicas[]> => ({
  key: `replicas/${node}`,
  isShared: true,
});

/** The record, with the workloads of those pods that have come to the node since it was made. */
export async function recordLatecomers(
  step: StepContext,
  target: ClusterNode,
  pods: readonly Pod[],
): Promise<Replicas[]> {
  const known = step.recall(replicasBefore(target.name)) ?? [];
  const late = pods.filter((pod) => !known.some((replicas) => isReplicaOf(replicas, pod)));
  if (replicasOn(target.name, late).length === 0) return known;
  const added = replicasOn(target.name, await listPods(apiFor(step, target))).filter((replicas) =>
    late.some((pod) => isReplicaOf(replicas, pod)),
  );
  await step.remember(replicasBefore(target.name), [...known, ...added]);
  return [...known, ...added];
}

/** A pod that has been starting for longer counts as broken. */
const LONGEST_START_MS = 2 * MINUTE;

/**
 * A replica that an earlier run moved may still be starting. Counted as broken, it would let this run take the next one
 * down too. `isDrained` is false for a machine that goes down with its pods, which a silent API must not hold up.
 */
export function recordWorkloads(target: ClusterNode, isDrained: boolean): Step {
  const timeoutMs = (world: World): number =>
    Math.min(LONGEST_START_MS, world.cluster(target.cluster).config.timeouts.gate);
  const record = async (step: StepContext, mayWait: boolean): Promise<Outcome> => {
    const pods = await listPods(apiFor(step, target));
    const disturbed = replicasOn(target.name, pods);
    const servedHere = disturbed.filter((replicas) =>
      pods.some((pod) => pod.spec.nodeName === target.name && isServing(pod) && isReplicaOf(replicas, pod)),
    );
    const starting = pods.find(
      (pod) =>
        isStarting(pod, Date.now() - timeoutMs(step.world)) &&
        servedHere.some((one) => isReplicaOf(one, pod)),
    );
    if (starting && mayWait) return retry(whyNotReady(starting));
    await step.remember(replicasBefore(target.name), disturbed);
    return skipped();
  };
  return {
    id: 'record-workloads',
    title: `Note the workloads on ${target.name}`,
    effect: 'read',
    timeoutMs,
    act: (step) =>
      record(step, true).catch((error) =>
        error instanceof Unreachable && !isDrained
          ? warned(`they won't be waited for. ${error.message}`)
          : Promise.reject(error),
      ),
    onTimeout: (step) => record(step, false),
  };
}
