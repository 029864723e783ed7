import type { Block } from '../../src/common/blocks.ts';
import { plainText } from '../../src/common/blocks.ts';
import { fullName } from '../../src/kube/objects.ts';
import { isRollingOut } from '../../src/kube/rollouts.ts';
import { type AnyWorkload, replicasOf } from '../../src/kube/workloads.ts';
import * as buttons from '../problems/buttons.ts';
import type { Runbook } from '../world.ts';
import { type Explanation, explainWorkload, readSurroundings } from './explain.ts';
import { labelOf, readPauses, type Selection, selectAnyWorkloads, selection } from './selection.ts';

interface Status extends Explanation {
  workload: AnyWorkload;
  isPaused: boolean;
}

const MARKS = ['🔴', '🟡', '⚪', '🟢'];

function rankOf({ workload, causes }: Status): number {
  const { wanted, ready } = replicasOf(workload);
  if (wanted === 0) return 2;
  return ready === 0 ? 0 : ready < wanted || causes.length > 0 ? 1 : 3;
}

function describe(status: Status): Block[] {
  const { workload, causes, isPaused } = status;
  const { wanted, ready } = replicasOf(workload);
  const state = wanted > 0 ? `${ready} of ${wanted} Ready` : isPaused ? 'paused' : 'no replicas wanted';
  const line = `${MARKS[rankOf(status)]} ${fullName(workload)}: ${state}`;
  const rollout = workload.spec.paused ? 'Its rollout is paused.' : 'A rollout is under way.';
  return [
    causes.length > 0 ? { heading: line } : line,
    ...causes,
    ...(wanted > 0 && isRollingOut(workload) && causes.length > 0 ? [rollout] : []),
  ];
}

export const workloadStatus: Runbook<Selection> = {
  name: 'workload-status',
  version: 1,
  kind: 'read',
  isShared: true,
  input: selection,
  title: (selected) => `Status of ${labelOf(selected)}`,

  async run({ world }, selected) {
    const { cluster, namespace } = selected;
    const workloads = await selectAnyWorkloads(world, selected);
    const [around, paused] = await Promise.all([
      readSurroundings(world.cluster(cluster).kube, namespace),
      readPauses(world, selected).catch(() => []),
    ]);
    const all = workloads
      .map(
        (workload): Status => ({
          workload,
          isPaused:
            replicasOf(workload).wanted === 0 && paused.some(({ uid }) => uid === workload.metadata.uid),
          ...explainWorkload(cluster, workload, around),
        }),
      )
      .sort((a, b) => rankOf(a) - rankOf(b));
    const next = all.flatMap(({ workload, isPaused, next: own }) =>
      isPaused ? buttons.resumeWorkload(cluster, fullName(workload)) : own,
    );
    const [only] = all.length === 1 && rankOf(all[0] as Status) === 3 ? all : [];
    return {
      blocks: [
        ...(all.length > 0 ? all.flatMap(describe) : [`${namespace} has no workload.`]),
        ...next,
        ...(only ? [buttons.podLogs(cluster, fullName(only.workload))] : []),
      ],
      result: {
        workloads: all.map(({ workload, causes }) => ({
          kind: workload.kind,
          namespace,
          name: workload.metadata.name,
          ...replicasOf(workload),
          causes: causes.map((cause) => plainText([cause])),
        })),
      },
    };
  },
};
