import { z } from 'zod';
import { pause, SECOND } from '../../src/common/time.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { follow } from '../../src/kube/follow.ts';
import { PORTS } from '../site.ts';
import { create, timestamp } from './objects.ts';
import { conditionStatus, getNode, isReady, type Pod, podSchema } from './resources.ts';

/** One boot of one node's kubelet. */
export interface KubeletBoot {
  node: string;
  address: string;
  bootId: string;
  machineId: string;
  version: string;
  /** Applied when the Node is first created, and never again. */
  registration: { labels: Record<string, string>; taints: object[]; finalizers: string[] };
  annotations: Record<string, string>;
  /** Why it never turns Ready. */
  fault?: string;
  /** It turns Ready, but starts no container, so pods keep their status from before. */
  startsNoPods?: boolean;
}

const LEASE_EVERY_MS = 3 * SECOND;
const TERMINATION_MS = 200;
const CAPACITY = { cpu: '4', memory: '8Gi', pods: '250' };
export const CRASH = 'lab/crash';
export const CSI_DRIVER = 'driver.longhorn.io';

const hasEnded = ({ status }: Pod): boolean => status.phase === 'Succeeded' || status.phase === 'Failed';

/**
 * Simulated kubelets: they report nodes and pods, and run nothing.
 * A pod's `lab/exit` annotation ends it in that phase, `lab/terminate-ms` slows its termination,
 * `lab/start-ms` its start, `lab/stalled` keeps its containers from starting, and `lab/oom-killed` gives it a
 * restart for lack of memory. With `lab/crash`, its containers are in a crash loop, and that is their last line of log.
 */
export class Kubelets {
  /** Whether a pod's volumes can be attached to its node. Until then, it doesn't start. */
  canMount: (pod: Pod) => boolean = () => true;
  readonly #boots = new Map<string, KubeletBoot>();
  readonly #busy = new Set<string>();
  /** The boot in which each slow pod has started. The watch may still show it starting. */
  readonly #startedIn = new Map<string, string>();
  #pods: ReadonlyMap<string, Pod> = new Map();

  constructor(
    private readonly api: KubeApi,
    private readonly signal: AbortSignal,
    private readonly leaseEveryMs = LEASE_EVERY_MS,
  ) {
    void follow(api, {
      path: '/api/v1/pods',
      schema: podSchema,
      signal,
      onChange: (pods, changed) => {
        this.#pods = pods;
        this.#syncPods(changed);
      },
    });
  }

  start(boot: KubeletBoot): void {
    this.#boots.set(boot.node, boot);
    void this.#report(boot);
  }

  /** It says nothing as it goes: the Node stays Ready until the controller notices. */
  stop(node: string): void {
    this.#boots.delete(node);
  }

  isUp(node: string): boolean {
    return this.#boots.has(node);
  }

  async #report(boot: KubeletBoot): Promise<void> {
    let isRegistered = false;
    while (this.#boots.get(boot.node) === boot && !this.signal.aborted) {
      try {
        // A Node that is deleted under a running kubelet stays deleted until the kubelet restarts.
        if (!isRegistered) await this.#register(boot);
        isRegistered = true;
        await this.#heartbeat(boot);
        this.#syncPods([...this.#pods.values()].filter(({ spec }) => spec.nodeName === boot.node));
        await pause(this.leaseEveryMs, this.signal);
      } catch {
        await pause(SECOND / 4, this.signal);
      }
    }
  }

  async #register({ node, registration, annotations }: KubeletBoot): Promise<void> {
    const labels = { 'kubernetes.io/hostname': node, 'kubernetes.io/os': 'linux', ...registration.labels };
    await create(this.api, '/api/v1/nodes', {
      metadata: { name: node, labels, finalizers: registration.finalizers },
      spec: { taints: registration.taints },
    });
    await this.api.merge(`/api/v1/nodes/${node}`, { metadata: { annotations } });
    await create(this.api, '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases', {
      metadata: { name: node },
      spec: { holderIdentity: node, leaseDurationSeconds: 40, renewTime: microTime() },
    });
    await create(this.api, '/apis/storage.k8s.io/v1/csinodes', {
      metadata: { name: node },
      spec: { drivers: [{ name: CSI_DRIVER, nodeID: node }] },
    });
  }

  async #heartbeat(boot: KubeletBoot): Promise<void> {
    await this.api.merge(`/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${boot.node}`, {
      spec: { renewTime: microTime() },
    });
    const node = await getNode(this.api, boot.node);
    const status = boot.fault ? 'False' : 'True';
    const { bootID, kubeletVersion } = node?.status.nodeInfo ?? {};
    if (
      !node ||
      (bootID === boot.bootId && kubeletVersion === boot.version && conditionStatus(node, 'Ready') === status)
    )
      return;
    if (this.#boots.get(boot.node) !== boot) return;
    const times = { lastHeartbeatTime: timestamp(), lastTransitionTime: timestamp() };
    await this.api.merge(`/api/v1/nodes/${boot.node}/status`, {
      status: {
        capacity: CAPACITY,
        allocatable: CAPACITY,
        daemonEndpoints: { kubeletEndpoint: { Port: PORTS.kubelet } },
        addresses: [{ type: 'InternalIP', address: boot.address }],
        nodeInfo: { bootID: boot.bootId, machineID: boot.machineId, kubeletVersion: boot.version },
        conditions: [
          {
            type: 'Ready',
            status,
            reason: boot.fault ? 'KubeletNotReady' : 'KubeletReady',
            message: boot.fault ?? 'kubelet is posting ready status',
            ...times,
          },
          // Cilium writes this once, and never takes it back.
          { type: 'NetworkUnavailable', status: 'False', reason: 'CiliumIsUp', ...times },
        ],
      },
    });
  }

  #syncPods(pods: Pod[]): void {
    for (const pod of pods) {
      const boot = this.#boots.get(pod.spec.nodeName ?? '');
      const { uid } = pod.metadata;
      const work = boot && !this.#busy.has(uid) ? this.#workFor(pod, boot) : undefined;
      if (!work) continue;
      this.#busy.add(uid);
      void work
        .catch(() => undefined)
        .finally(() => {
          this.#busy.delete(uid);
          const latest = this.#pods.get(uid);
          if (latest && latest !== pod) this.#syncPods([latest]);
        });
    }
  }

  #workFor(pod: Pod, boot: KubeletBoot): Promise<unknown> | undefined {
    const { deletionTimestamp, annotations } = pod.metadata;
    if (deletionTimestamp) return this.#endPod(pod);
    const isAsWanted =
      CRASH in annotations ? pod.status.containerStatuses?.[0]?.state?.waiting : isReady(pod);
    const isFresh =
      isAsWanted &&
      !('lab/exit' in annotations) &&
      pod.status.containerStatuses?.every(({ containerID }) => containerID?.includes(boot.bootId));
    if (boot.fault || boot.startsNoPods || 'lab/stalled' in annotations || isFresh || hasEnded(pod))
      return undefined;
    return this.canMount(pod) ? this.#startPod(pod, boot) : undefined;
  }

  /** A kubelet reports a last phase before it lets a pod go. Only a finalizer, such as a Job's, keeps that in sight. */
  async #endPod(pod: Pod): Promise<void> {
    const { name, namespace, uid, annotations, finalizers } = pod.metadata;
    const path = `/api/v1/namespaces/${namespace}/pods/${name}`;
    await pause(Number(annotations['lab/terminate-ms'] ?? TERMINATION_MS), this.signal);
    if (finalizers.length > 0 && !hasEnded(pod))
      await this.api.merge(`${path}/status`, { metadata: { uid }, status: { phase: 'Failed' } });
    await this.api.send('DELETE', path, { body: { gracePeriodSeconds: 0, preconditions: { uid } } });
  }

  async #startPod(pod: Pod, boot: KubeletBoot): Promise<void> {
    const { name, namespace, uid, annotations } = pod.metadata;
    const path = `/api/v1/namespaces/${namespace}/pods/${name}`;
    const exit = z.enum(['Succeeded', 'Failed']).safeParse(annotations['lab/exit']).data;
    const crashes = CRASH in annotations && !exit;
    const status = exit || crashes ? 'False' : 'True';
    if (annotations['lab/start-ms'] && !exit && this.#startedIn.get(uid) !== boot.bootId) {
      const conditions = [
        { type: 'PodScheduled', status: 'True', lastTransitionTime: timestamp() },
        { type: 'Ready', status: 'False', reason: 'ContainersNotReady', lastTransitionTime: timestamp() },
      ];
      await this.api.merge(`${path}/status`, { metadata: { uid }, status: { conditions } });
      await pause(Number(annotations['lab/start-ms']), this.signal);
      if (this.#boots.get(boot.node) !== boot || this.#pods.get(uid)?.metadata.deletionTimestamp) return;
      this.#startedIn.set(uid, boot.bootId);
    }
    await this.api.merge(`${path}/status`, {
      metadata: { uid },
      status: {
        phase: exit ?? 'Running',
        conditions: ['PodScheduled', 'Initialized', 'ContainersReady', 'Ready'].map((type) => ({
          type,
          status: type.endsWith('Ready') ? status : 'True',
          lastTransitionTime: timestamp(),
        })),
        containerStatuses: pod.spec.containers.map((container) => ({
          lastState: annotations['lab/oom-killed'] && {
            terminated: { exitCode: 137, reason: 'OOMKilled', finishedAt: timestamp() },
          },
          name: container.name,
          image: container.image,
          imageID: '',
          containerID: `containerd://${boot.bootId}-${uid}-${container.name}`,
          ready: !exit,
          restartCount: 0,
          state: exit
            ? { terminated: { exitCode: exit === 'Failed' ? 1 : 0 } }
            : { running: { startedAt: timestamp() } },
          ...(crashes && crashLoopOf(container.name, name)),
        })),
      },
    });
  }
}

function crashLoopOf(container: string, pod: string): object {
  const message = `back-off 40s restarting failed container=${container} pod=${pod}`;
  return {
    ready: false,
    restartCount: 3,
    state: { waiting: { reason: 'CrashLoopBackOff', message } },
    lastState: { terminated: { exitCode: 1, reason: 'Error', finishedAt: timestamp() } },
  };
}

function microTime(): string {
  return new Date().toISOString().replace('Z', '000Z');
}
