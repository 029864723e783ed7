import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { workloadRef } from '../kube/workloads.ts';
import { StateFile, type StateFolder } from './state-file.ts';

export const scaledSchema = workloadRef.extend({ replicas: z.number() });
const pausesSchema = z.object({ workloads: z.array(scaledSchema) });

/** The paused workloads of a namespace, each with the replicas that it had. */
export function pausesOf(
  folder: StateFolder,
  { cluster, namespace }: { cluster: string; namespace: string },
): StateFile<z.output<typeof pausesSchema>> {
  return new StateFile(folder, `paused/${cluster}/${namespace}`, pausesSchema);
}

export async function pausedNamespaces({ stateDir }: StateFolder, cluster: string): Promise<string[]> {
  const files = await readdir(join(stateDir, 'paused', cluster)).catch(() => []);
  return files.flatMap((file) => /^(.+)\.json$/.exec(file)?.[1] ?? []).sort();
}
