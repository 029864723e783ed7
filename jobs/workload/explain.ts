import type { Block, Button } from '../../src/common/blocks.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { diagnoseAll } from '../../src/kube/diagnosis.ts';
import { type KubeEvent, listWarnings } from '../../src/kube/events.ts';
import { listNodes, listPods } from '../../src/kube/nodes.ts';
import { conditionOf, fullName, type Node, type Pod } from '../../src/kube/objects.ts';
import { isServing, livePodsAmong } from '../../src/kube/replicas.ts';
import { isRollingOut } from '../../src/kube/rollouts.ts';
import { type AnyWorkload, replicasOf } from '../../src/kube/workloads.ts';
import { remediesForWorkload } from '../problems/applications.ts';
import * as buttons from '../problems/buttons.ts';

export interface Surroundings {
  now: number;
  pods: Pod[];
  nodes: Node[];
  warnings: KubeEvent[];
}

export interface Explanation {
  /** Empty if it is well. */
  causes: Block[];
  next: Button[];
}

const MOST_CAUSES = 3;

export async function readSurroundings(api: KubeApi, namespace: string): Promise<Surroundings> {
  const [pods, nodes, warnings] = await Promise.all([
    listPods(api, namespace),
    listNodes(api),
    listWarnings(api, namespace),
  ]);
  return { now: Date.now(), pods, nodes, warnings };
}

/** A quota or a webhook can keep a controller from making pods at all, and then no pod says why. */
function whyPodsAreMissing(workload: AnyWorkload, missing: number, { warnings }: Surroundings): Block[] {
  if (missing <= 0) return [];
  const own = warnings.find(({ kind, name }) => kind === workload.kind && name === workload.metadata.name);
  const quote = conditionOf(workload, 'ReplicaFailure')?.message ?? own?.message;
  return [
    `Its ${workload.kind} has not made ${missing === 1 ? '1 pod' : `${missing} pods`}.`,
    ...(quote ? [{ quote }] : []),
  ];
}

/** Why a workload is not Ready, from its pods and events. */
export function explainWorkload(cluster: string, workload: AnyWorkload, around: Surroundings): Explanation {
  const name = fullName(workload);
  const own = livePodsAmong(around.pods, workload);
  const groups = diagnoseAll(
    own.filter((pod) => !isServing(pod)),
    around,
  );
  const has = (wanted: string): boolean => groups.some(({ kind }) => kind === wanted);
  const isRunningUnready = groups.some(
    ({ kind, pods }) =>
      kind !== 'node' && kind !== 'crash' && pods.some(({ status }) => status.phase === 'Running'),
  );
  return {
    causes: [
      ...groups
        .slice(0, MOST_CAUSES)
        .flatMap(({ sentence, quote }) => [sentence, ...(quote ? [{ quote }] : [])]),
      ...whyPodsAreMissing(workload, replicasOf(workload).wanted - own.length, around),
    ],
    next: [
      ...(has('node') ? [buttons.health(cluster)] : []),
      ...(groups.length > 0 ? remediesForWorkload(cluster, workload, has('crash') || isRunningUnready) : []),
      ...((isRunningUnready || has('crash')) && !isRollingOut(workload)
        ? [buttons.restartWorkload(cluster, name)]
        : []),
      ...(groups.some(({ pods }) => pods.some(({ spec }) => !spec.nodeName))
        ? [buttons.nodeList(cluster)]
        : []),
    ],
  };
}
