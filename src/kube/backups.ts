import type { KubeApi } from './api.ts';
import { listVmBackups, type VmBackup } from './harvester/vm-backups.ts';
import { createdAt, fullName } from './objects.ts';
import {
  type Backup,
  hasEnded,
  INCOMPLETE_ANNOTATION,
  listBackups,
  namespacesOf,
  startOf,
} from './velero/objects.ts';

// Velero's backups and Harvester's own, in one shape.

interface Summary {
  /** As it is typed. Harvester's have a namespace. */
  name: string;
  uid: string;
  startedAt: number;
  state: 'complete' | 'failed' | 'under way';
  /** In its tool's own word. */
  phase: string;
  /** Absent if it covers all. */
  namespaces?: string[];
}

export type AnyBackup = Summary &
  ({ tool: 'velero'; object: Backup } | { tool: 'harvester'; object: VmBackup });

export function ofVelero(object: Backup): AnyBackup {
  const { metadata, spec, status } = object;
  const isIncomplete = status.phase === 'Completed' && INCOMPLETE_ANNOTATION in metadata.annotations;
  return {
    ...{
      tool: 'velero',
      object,
      name: metadata.name,
      uid: metadata.uid,
      startedAt: startOf(object),
      phase: isIncomplete ? 'Completed, but incomplete' : status.phase,
    },
    state:
      status.phase === 'Completed' && !isIncomplete ? 'complete' : hasEnded(object) ? 'failed' : 'under way',
    namespaces: namespacesOf(spec),
  };
}

export function ofHarvester(object: VmBackup): AnyBackup {
  const { metadata, status } = object;
  const [state, phase] = metadata.deletionTimestamp
    ? (['failed', 'Deleting'] as const)
    : status.readyToUse
      ? (['complete', 'Ready'] as const)
      : status.error
        ? (['failed', 'Failed'] as const)
        : (['under way', `${status.progress}%`] as const);
  return {
    ...{
      tool: 'harvester',
      object,
      name: fullName(object),
      uid: metadata.uid,
      startedAt: createdAt(object),
      state,
      phase,
    },
    namespaces: [metadata.namespace],
  };
}

/** The newest first. Nothing if the cluster has neither tool. */
export async function listAllBackups(api: KubeApi): Promise<AnyBackup[] | undefined> {
  const [velero, harvester] = await Promise.all([listBackups(api), listVmBackups(api)]);
  if (!velero && !harvester) return undefined;
  return [...(velero ?? []).map(ofVelero), ...(harvester ?? []).map(ofHarvester)].sort(
    (a, b) => b.startedAt - a.startedAt,
  );
}
