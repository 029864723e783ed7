import { z } from 'zod';
import { count, truncate } from '../common/format.ts';
import { SECOND } from '../common/time.ts';
import type { KubeApi } from './api.ts';
import { isFinished, workloadOf } from './drain/filters.ts';
import { listWarnings } from './events.ts';
import { type Instance, type Migration, movedBy } from './kubevirt/vms.ts';
import { isGood, type Longhorn, volumeLabel } from './longhorn/volumes.ts';
import { isControlPlane } from './nodes.ts';
import { conditionOf, fullName, isTrue, type Node, type Pod, strings } from './objects.ts';
import { type Resources, requestsByNode, resourcesIn } from './scheduling/requests.ts';

// The rules of a health check. All but the two readers are pure.

export interface Finding {
  /** Stays the same while the problem does, even if a pod is replaced or moves. */
  key: string;
  text: string;
  node?: string;
  volume?: string;
  /** `namespace/name` of the pod that is stuck, or that a warning is about. */
  pod?: string;
}

export interface Clock {
  now: number;
  /** Events, OOM kills and migrations before this are history. */
  since: number;
  /** How long something may be starting before it counts as stuck. */
  graceMs: number;
  /** When Slipway was draining. The migrations of those times are its own doing. */
  ownPeriods?: { from: number; until: number }[];
}

const CROWDED = 0.9;
const THRASHING_MIGRATIONS = 3;
const PRESSURES = ['MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable'];

const isOlderThanGrace = (time: string | undefined, { now, graceMs }: Clock): boolean =>
  Date.parse(time ?? '') < now - graceMs;

/** Kubernetes keeps its times in whole seconds, so what happened just after `since` can read as before it. */
const isSince = (at: number, since: number): boolean => at > since - SECOND;

export function nodeFindings(nodes: readonly Node[]): Finding[] {
  return nodes.flatMap((node) => {
    const { name } = node.metadata;
    const faults = isTrue(node, 'Ready') ? PRESSURES.filter((type) => isTrue(node, type)) : ['NotReady'];
    return [...faults, ...(node.spec.unschedulable ? ['cordoned'] : [])].map((fault) => ({
      key: `node:${name}:${fault}`,
      text: PRESSURES.includes(fault)
        ? `${name} has ${fault}`
        : `${name} is ${fault.replace('NotReady', 'not Ready')}`,
      node: name,
    }));
  });
}

/** The kubelet applies its taints only when it first registers, so an older Node can lack one for good. */
export function taintFindings(nodes: readonly Node[], expected: string | undefined): Finding[] {
  const [, key, value = '', effect] = /^(.*?)(?:=(.*))?:(\w+)$/.exec(expected ?? '') ?? [];
  return nodes
    .filter(
      (node) =>
        key &&
        isControlPlane(node) &&
        !node.spec.taints.some(
          (taint) => taint.key === key && taint.effect === effect && (!value || taint.value === value),
        ),
    )
    .map(({ metadata: { name } }) => ({
      key: `taint:${name}`,
      text: `${name} lacks its taint. Add it with: kubectl taint node ${name} ${expected}`,
      node: name,
    }));
}

export interface Load {
  node: string;
  resource: 'cpu' | 'memory';
  /** The greater of what is requested and what is used, as a share of what the node has. */
  share: number;
}

export async function readUsage(api: KubeApi): Promise<Map<string, Resources>> {
  const list = z.object({
    items: z.array(z.object({ metadata: z.object({ name: z.string() }), usage: strings })),
  });
  // metrics-server is optional, and requests alone still say something.
  const metrics = await api.get('/apis/metrics.k8s.io/v1beta1/nodes', list).catch(() => undefined);
  return new Map(metrics?.items.map(({ metadata, usage }) => [metadata.name, resourcesIn(usage)]));
}

export function loadsOf(
  nodes: readonly Node[],
  pods: readonly Pod[],
  usage: ReadonlyMap<string, Resources>,
): Load[] {
  const byNode = requestsByNode(pods);
  return nodes.flatMap(({ metadata: { name }, status }) => {
    const [total, requested] = [resourcesIn(status.allocatable), byNode.get(name)];
    return (['cpu', 'memory'] as const).map((resource) => ({
      node: name,
      resource,
      share: Math.max(requested?.[resource] ?? 0, usage.get(name)?.[resource] ?? 0) / (total[resource] || 1),
    }));
  });
}

export const describeLoad = ({ node, resource, share }: Load): string =>
  `${resource === 'cpu' ? 'CPU' : resource} on ${node} is ${Math.round(100 * share)}% taken`;

export function headroomFindings(loads: readonly Load[]): Finding[] {
  return loads
    .filter(({ share }) => share > CROWDED)
    .map((load) => ({
      key: `headroom:${load.node}:${load.resource}`,
      text: describeLoad(load),
      node: load.node,
    }));
}

/** What keeps a pod from starting, if that won't pass by itself. */
export function faultOf(pod: Pod): string | undefined {
  const scheduled = conditionOf(pod, 'PodScheduled');
  if (scheduled?.reason === 'Unschedulable')
    return `can't be scheduled: ${truncate(scheduled.message?.split(/\. (no new claims|preemption)/)[0] ?? '', 140)}`;
  const waiting = [...pod.status.initContainerStatuses, ...pod.status.containerStatuses]
    .map(({ state }) => state.waiting?.reason)
    .find((reason) => reason && /BackOff|Err|Invalid/.test(reason));
  return waiting && `is in ${waiting}`;
}

function whyStuck(pod: Pod, clock: Clock): string | undefined {
  const { deletionTimestamp, creationTimestamp } = pod.metadata;
  if (deletionTimestamp)
    return isOlderThanGrace(deletionTimestamp, clock) ? 'is stuck terminating' : undefined;
  if (isFinished(pod) || isTrue(pod, 'Ready')) return undefined;
  const fault = faultOf(pod);
  if (fault) return fault;
  return isOlderThanGrace(creationTimestamp, clock)
    ? `is ${pod.status.phase === 'Running' ? 'not Ready' : pod.status.phase}`
    : undefined;
}

export function podFindings(pods: readonly Pod[], clock: Clock): Finding[] {
  return pods.flatMap((pod) => {
    const why = whyStuck(pod, clock);
    return why
      ? {
          key: `pod:${workloadOf(pod)}`,
          text: `${fullName(pod)} ${why}`,
          node: pod.spec.nodeName,
          pod: fullName(pod),
        }
      : [];
  });
}

export function oomFindings(pods: readonly Pod[], { since }: Clock): Finding[] {
  const wasKilled = (pod: Pod): boolean =>
    pod.status.containerStatuses
      .flatMap(({ state, lastState }) => [state.terminated, lastState.terminated])
      .some((end) => end?.reason === 'OOMKilled' && isSince(Date.parse(end.finishedAt ?? ''), since));
  return pods.filter(wasKilled).map((pod) => ({
    key: `oom:${workloadOf(pod)}`,
    text: `${fullName(pod)} was OOM-killed`,
    node: pod.spec.nodeName,
  }));
}

export function vmFindings(
  instances: readonly Instance[],
  migrations: readonly Migration[],
  clock: Clock,
): Finding[] {
  const stuck = instances
    .filter(
      ({ metadata, status }) =>
        !['Running', 'Succeeded'].includes(status.phase) &&
        isOlderThanGrace(metadata.creationTimestamp, clock),
    )
    .map((instance) => ({
      key: `vm:${fullName(instance)}`,
      text: `The VM ${fullName(instance)} is ${instance.status.phase}`,
      node: instance.status.nodeName,
    }));
  const isNews = (at: number): boolean =>
    isSince(at, clock.since) &&
    !clock.ownPeriods?.some(({ from, until }) => isSince(at, from) && at <= until);
  const moved = migrations
    .filter(({ metadata }) => isNews(Date.parse(metadata.creationTimestamp ?? '')))
    .map(movedBy);
  const thrashing = [...new Set(moved)]
    .map((vm) => ({ vm, times: moved.filter((other) => other === vm).length }))
    .filter(({ times }) => times >= THRASHING_MIGRATIONS)
    .map(({ vm, times }) => ({
      key: `thrashing:${vm}`,
      text: `The VM ${vm} is thrashing: ${count(times, 'migration')} lately`,
    }));
  return [...stuck, ...thrashing];
}

export function volumeFindings({ volumes, replicas }: Longhorn): Finding[] {
  const withGoodReplica = new Set(replicas.filter(isGood).map(({ spec }) => spec.volumeName));
  const withFailedReplica = new Set(
    replicas.filter(({ spec }) => spec.failedAt).map(({ spec }) => spec.volumeName),
  );
  return volumes.flatMap((volume) => {
    const { name } = volume.metadata;
    const { state, robustness } = volume.status;
    // A detached volume normally reads `unknown`.
    const isLost = withFailedReplica.has(name) && !withGoodReplica.has(name);
    const fault = isLost
      ? 'faulted'
      : robustness === 'healthy' || (robustness === 'unknown' && state !== 'attached')
        ? undefined
        : robustness;
    return fault
      ? {
          key: `volume:${name}:${fault}`,
          text: `The volume ${volumeLabel(volume)} is ${fault}`,
          volume: fault === 'degraded' ? name : undefined,
        }
      : [];
  });
}

export async function readWarnings(api: KubeApi, { since }: Clock): Promise<Finding[]> {
  return (await listWarnings(api))
    .filter(({ at }) => isSince(at, since))
    .map(({ namespace, reason, message, kind, name, host }) => ({
      key: `warning:${reason}:${namespace}:${kind === 'Pod' ? name.replace(/(-[a-z0-9]{8,10})?-[a-z0-9]{5}$/, '') : name}`,
      text: `${reason} on ${name}: ${truncate(message, 120)}`,
      node: kind === 'Node' ? name : host,
      pod: kind === 'Pod' ? `${namespace}/${name}` : undefined,
    }));
}
