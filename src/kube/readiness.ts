import { z } from 'zod';
import { SECOND } from '../common/time.ts';
import { hasStatus, type KubeApi } from './api.ts';

// Each check returns what is wrong, or nothing.

export async function readyzProblem(api: KubeApi): Promise<string | undefined> {
  try {
    await api.send('GET', '/readyz', { timeoutMs: 5 * SECOND });
    return undefined;
  } catch (error) {
    if (!hasStatus(error, 500)) throw error;
    const failing = [...error.message.matchAll(/\[-\](\S+)/g)].map(([, check]) => check);
    return `/readyz fails: ${failing.join(', ') || error.message}`;
  }
}

const zeroIfAbsent = z.number().default(0);

const workloadSchema = z.object({
  metadata: z.object({ generation: zeroIfAbsent }),
  spec: z.object({ replicas: z.number().optional() }),
  status: z.object({
    observedGeneration: zeroIfAbsent,
    availableReplicas: zeroIfAbsent,
    numberAvailable: zeroIfAbsent,
    desiredNumberScheduled: zeroIfAbsent,
  }),
});

export interface WorkloadName {
  kind: 'Deployment' | 'StatefulSet' | 'DaemonSet';
  namespace: string;
  name: string;
}

export async function workloadProblem(
  api: KubeApi,
  { kind, namespace, name }: WorkloadName,
): Promise<string | undefined> {
  const title = `${kind} ${namespace}/${name}`;
  const workload = await api.get(
    `/apis/apps/v1/namespaces/${namespace}/${kind.toLowerCase()}s/${name}`,
    workloadSchema,
  );
  if (!workload) return `${title} does not exist`;
  const { metadata, spec, status } = workload;
  if (status.observedGeneration < metadata.generation) return `${title} has not caught up with its spec`;
  const wanted = spec.replicas ?? status.desiredNumberScheduled;
  const available = kind === 'DaemonSet' ? status.numberAvailable : status.availableReplicas;
  return available >= wanted ? undefined : `${title} has ${available} of ${wanted} available`;
}
