import { workloadPause } from '../jobs/workload/pause.ts';
import { workloadRestart } from '../jobs/workload/restart.ts';
import { workloadResume } from '../jobs/workload/resume.ts';
import { workloadRollback } from '../jobs/workload/rollback.ts';
import { workloadScale } from '../jobs/workload/scale.ts';
import { workloadStatus } from '../jobs/workload/status.ts';
import { UsageError } from '../src/common/errors.ts';
import type { Given } from '../src/dispatch/command.ts';
import { namespaceOption, selectionIn, workloadOption } from './namespaced.ts';
import { type Command, clusterOption, dryRunOption, onCluster } from './options.ts';

const MOST_REPLICAS = 1000;

const some = workloadOption('One Deployment or StatefulSet. Without it, all of them in the namespace');
const one = workloadOption("Which workload, unless it is the namespace's only one", { withDaemonSets: true });

function replicasIn(given: Given): number {
  const text = given.text('replicas');
  if (!/^\d+$/.test(text) || Number(text) > MOST_REPLICAS)
    throw new UsageError(`replicas must be a whole number from 0 to ${MOST_REPLICAS}.`);
  return Number(text);
}

export const commands: Command[] = [
  {
    name: 'workload status',
    description: "Say why an application isn't Ready, from its pods and events",
    role: 'viewer',
    docs: 'applications.md',
    options: [
      namespaceOption,
      { ...one, description: 'One workload. Without it, all of them in the namespace' },
      clusterOption,
    ],
    action: onCluster(workloadStatus, selectionIn),
  },
  {
    name: 'workload restart',
    description: "Replace a workload's pods, and wait for the new ones",
    role: 'operator',
    docs: 'applications.md#restart-scale-or-roll-back',
    options: [namespaceOption, one, dryRunOption, clusterOption],
    action: onCluster(workloadRestart, selectionIn),
  },
  {
    name: 'workload scale',
    description: "Set a workload's replicas, and wait for them",
    role: 'operator',
    docs: 'applications.md#restart-scale-or-roll-back',
    options: [
      namespaceOption,
      { ...some, description: 'Which Deployment or StatefulSet', required: true },
      { name: 'replicas', description: 'How many it is to have', required: true },
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(workloadScale, (given) => ({ ...selectionIn(given), replicas: replicasIn(given) })),
  },
  {
    name: 'workload rollback',
    description: 'Put a workload back on its previous revision, and wait for it',
    role: 'operator',
    docs: 'applications.md#restart-scale-or-roll-back',
    options: [namespaceOption, one, dryRunOption, clusterOption],
    action: onCluster(workloadRollback, selectionIn),
  },
  {
    name: 'workload pause',
    description: 'Scale Deployments and StatefulSets to zero, and record their replicas',
    role: 'operator',
    docs: 'applications.md#pause-and-resume',
    options: [namespaceOption, some, dryRunOption, clusterOption],
    action: onCluster(workloadPause, selectionIn),
  },
  {
    name: 'workload resume',
    description: 'Give paused workloads their replicas back',
    role: 'operator',
    docs: 'applications.md#pause-and-resume',
    options: [namespaceOption, some, dryRunOption, clusterOption],
    action: onCluster(workloadResume, selectionIn),
  },
];
