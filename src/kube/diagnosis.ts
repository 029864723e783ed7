import { count } from '../common/format.ts';
import { MINUTE } from '../common/time.ts';
import type { KubeEvent } from './events.ts';
import { type ContainerStatus, conditionOf, isTrue, type Node, type Pod } from './objects.ts';

// Why a pod is not Ready, from its own status, its Node and its events. Pure.

export interface Diagnosis {
  /** Follows the pod's name, or "3 pods". It is the same for pods that fail alike. */
  text: string;
  /** Kubernetes's own words. */
  quote?: string;
  kind: 'node' | 'crash' | 'fault' | 'starting';
}

/** A kubelet forgets its back-off once a container has run for this long. */
const CRASH_MEMORY_MS = 10 * MINUTE;
const CRASHES_IN_A_LOOP = 3;

const statusesOf = ({ status }: Pod): ContainerStatus[] => [
  ...status.initContainerStatuses,
  ...status.containerStatuses,
];

const lastEndOf = ({ state, lastState }: ContainerStatus): ContainerStatus['state']['terminated'] =>
  state.terminated ?? lastState.terminated;

/** The container that is down after a failure, or has come back from one lately. */
export function crashedContainer(pod: Pod, now: number): ContainerStatus | undefined {
  const isBackingOff = ({ state }: ContainerStatus): boolean => state.waiting?.reason === 'CrashLoopBackOff';
  const hasFailed = (status: ContainerStatus): boolean => {
    const end = lastEndOf(status);
    return (
      Boolean(end?.exitCode) &&
      (!status.state.running || Date.parse(end?.finishedAt ?? '') > now - CRASH_MEMORY_MS)
    );
  };
  return statusesOf(pod).find(isBackingOff) ?? statusesOf(pod).find(hasFailed);
}

/** Between two crashes it runs for a moment, and must still count. */
export function isCrashLooping(pod: Pod, now: number): boolean {
  const crashed = crashedContainer(pod, now);
  if (!crashed) return false;
  return (
    crashed.state.waiting?.reason === 'CrashLoopBackOff' ||
    (!crashed.ready && crashed.restartCount >= CRASHES_IN_A_LOOP)
  );
}

function describeCrash(status: ContainerStatus): Diagnosis {
  const end = lastEndOf(status);
  const how =
    end?.reason === 'OOMKilled'
      ? 'runs out of memory (OOMKilled)'
      : `exits${end ? ` with ${end.exitCode}` : ''}`;
  return { kind: 'crash', text: `in CrashLoopBackOff: the container ${status.name} ${how}` };
}

export function diagnose(
  pod: Pod,
  { now, nodes, warnings = [] }: { now: number; nodes: readonly Node[]; warnings?: readonly KubeEvent[] },
): Diagnosis {
  const node = nodes.find(({ metadata }) => metadata.name === pod.spec.nodeName);
  if (node && !isTrue(node, 'Ready'))
    return { kind: 'node', text: `on ${node.metadata.name}, which is not Ready` };
  const scheduled = conditionOf(pod, 'PodScheduled');
  if (scheduled?.reason === 'Unschedulable')
    return {
      kind: 'fault',
      text: 'Pending, with no node to run on',
      quote: scheduled.message?.split(/\. (no new claims|preemption)/)[0],
    };
  const crashed = crashedContainer(pod, now);
  if (crashed && isCrashLooping(pod, now)) return describeCrash(crashed);
  const quote = warnings.find(
    ({ kind, name, namespace }) =>
      kind === 'Pod' && name === pod.metadata.name && namespace === pod.metadata.namespace,
  )?.message;
  const waiting = statusesOf(pod)
    .map(({ state }) => state.waiting)
    .find((one) => /BackOff|Err|Invalid/.test(one?.reason ?? ''));
  if (waiting) return { kind: 'fault', text: `in ${waiting.reason}`, quote: waiting.message ?? quote };
  const restarts = crashed ? `, after ${count(crashed.restartCount, 'restart')}` : '';
  const text = pod.status.phase === 'Running' ? `running, but not Ready${restarts}` : 'not started';
  return { kind: quote ? 'fault' : 'starting', text, quote };
}

/** Pods that fail alike are told together, the gravest first. */
export function diagnoseAll(
  pods: readonly Pod[],
  around: Parameters<typeof diagnose>[1],
): (Diagnosis & { pods: Pod[]; sentence: string })[] {
  const groups = new Map<string, Diagnosis & { pods: Pod[] }>();
  for (const pod of pods) {
    const diagnosis = diagnose(pod, around);
    const known = groups.get(diagnosis.text);
    groups.set(diagnosis.text, { ...(known ?? diagnosis), pods: [...(known?.pods ?? []), pod] });
  }
  const rank = ({ kind }: Diagnosis): number => ['node', 'crash', 'fault', 'starting'].indexOf(kind);
  return [...groups.values()]
    .sort((a, b) => rank(a) - rank(b))
    .map((group) => ({
      ...group,
      sentence: `${count(group.pods.length, 'pod is', 'pods are')} ${group.text}.`,
    }));
}
