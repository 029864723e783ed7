import { z } from 'zod';
import { raise } from '../../common/errors.ts';
import { hasStatus, type KubeApi } from '../api.ts';
import { controllerOf, fullName, listOf, metadata, type Pod } from '../objects.ts';
import { isFinished } from './filters.ts';

// Pods that run to completion, and whether an eviction ends their work for good.

const failureRule = z.object({
  action: z.string(),
  onExitCodes: z.object({ operator: z.string(), values: listOf(z.number()) }).optional(),
  onPodConditions: listOf(z.object({ type: z.string(), status: z.string().default('True') })),
});
type FailureRule = z.output<typeof failureRule>;

export const jobSchema = z.object({
  metadata,
  spec: z.object({
    backoffLimit: z.number().default(6),
    backoffLimitPerIndex: z.number().optional(),
    podFailurePolicy: z.object({ rules: listOf(failureRule) }).optional(),
  }),
  status: z.object({ failed: z.number().default(0) }).prefault({}),
});
export type Job = z.output<typeof jobSchema>;

export interface Work {
  pod: Pod;
  reason: string;
}

/** By SIGKILL and SIGTERM, or as most programs report an interruption. */
const EVICTED_EXIT_CODES = [137, 143, 1];
/** Their controllers make these pods again, although the kubelet never restarts them. */
const RECREATING_GROUPS = ['longhorn.io', 'kubevirt.io'];

const isOnEviction = ({ onPodConditions }: FailureRule): boolean =>
  onPodConditions.some(({ type, status }) => type === 'DisruptionTarget' && status === 'True');

const mayMatchExit = ({ onExitCodes: codes }: FailureRule): boolean =>
  codes !== undefined &&
  EVICTED_EXIT_CODES.some((code) => codes.values.includes(code) === (codes.operator === 'In'));

/** The first rule that matches decides, and the exit code can't be known in advance. */
function whyJobEnds({ spec, status }: Job, pod: Pod, evicted: number): string | undefined {
  const rule = spec.podFailurePolicy?.rules.find(
    (each) => isOnEviction(each) || (mayMatchExit(each) && each.action !== 'Ignore'),
  );
  if (rule?.action === 'Ignore') return undefined;
  if (rule?.action.startsWith('Fail'))
    return `its Job's podFailurePolicy ${isOnEviction(rule) ? 'ends' : 'may end'} it`;
  const isSpent =
    status.failed + evicted > spec.backoffLimit ||
    Number(pod.metadata.annotations['batch.kubernetes.io/job-index-failure-count'] ?? 0) >=
      (spec.backoffLimitPerIndex ?? Number.POSITIVE_INFINITY);
  return isSpent ? 'its Job has no retry left' : undefined;
}

export const isOfJob = (pod: Pod): boolean => controllerOf(pod)?.apiVersion === 'batch/v1';

/** A pod that does a task and exits, as opposed to a replica that is kept running. */
export function isTask(pod: Pod): boolean {
  const group = controllerOf(pod)?.apiVersion.split('/')[0];
  return isOfJob(pod) || (pod.spec.restartPolicy === 'Never' && !RECREATING_GROUPS.includes(group ?? ''));
}

/** Among pods that are evicted together. `jobs` is absent if Slipway may not read them. */
export function workEndedBy(pods: readonly Pod[], jobs: readonly Job[] | undefined): Work[] {
  const tasks = pods.filter((pod) => isTask(pod) && !isFinished(pod) && !pod.metadata.deletionTimestamp);
  const jobOf = (pod: Pod): string => `${pod.metadata.namespace}/${controllerOf(pod)?.name}`;
  const whyItEnds = (pod: Pod): string | undefined => {
    const kind = controllerOf(pod)?.kind;
    if (!isOfJob(pod)) return kind && `Slipway can't tell whether its ${kind} would run it again`;
    if (!jobs) return "Slipway may not list Jobs, so it can't tell whether this one would retry";
    const job = jobs.find((candidate) => fullName(candidate) === jobOf(pod));
    return job
      ? whyJobEnds(job, pod, tasks.filter((other) => jobOf(other) === jobOf(pod)).length)
      : 'its Job is gone';
  };
  return tasks.flatMap((pod) => {
    const reason = whyItEnds(pod);
    return reason ? { pod, reason } : [];
  });
}

export async function readWorkEndedBy(api: KubeApi, pods: readonly Pod[]): Promise<Work[]> {
  const jobs = pods.some(isOfJob)
    ? await api
        .list('/apis/batch/v1/jobs', jobSchema)
        .catch((error) => (hasStatus(error, 403) ? undefined : raise(error)))
    : [];
  return workEndedBy(pods, jobs);
}
