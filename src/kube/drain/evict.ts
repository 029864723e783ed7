import { EventEmitter, once, setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import { messageOf } from '../../common/errors.ts';
import { SECOND, withTimeLimit } from '../../common/time.ts';
import { hasStatus, type KubeApi } from '../api.ts';
import { follow } from '../follow.ts';
import { type Pod, podSchema } from '../objects.ts';
import { BUDGETS_PATH, budgetSchema } from './budgets.ts';
import type { Pacer } from './pacing.ts';

export interface Straggler {
  pod: Pod;
  /** `leaving` was evicted and is still terminating, `blocked` is being retried, `paced` waits for another replica, and no retry helps `failed`. */
  state: 'leaving' | 'blocked' | 'paced' | 'failed';
  cause: string;
}

export interface Evictions {
  node: string;
  pods: readonly Pod[];
  timeoutMs: number;
  signal: AbortSignal;
  /** Asked before every try. A reason means that this pod must not be evicted now. */
  holdBack(pod: Pod): Promise<string | undefined>;
  pacer?: Pacer;
  /** False for a node whose kubelet is silent, where an evicted pod never finishes terminating. */
  waitForExit: boolean;
  onProgress(gone: number, stragglers: Straggler[]): void;
}

type Answer = Omit<Straggler, 'pod'> & { budget?: string };

/** Leaves a few of the client's connections for the watches. */
const MOST_AT_ONCE = 28;
/** Room in the pod's budget cuts this short. */
const RETRY_MS = 3 * SECOND;

/** Evicts the pods together and watches them go. Returns those that are left when time is up. */
export async function evictAll(api: KubeApi, evictions: Evictions): Promise<Straggler[]> {
  const { node, pods, timeoutMs, pacer, onProgress } = evictions;
  const left = new Map<string, Straggler>(
    pods.map((pod) => [pod.metadata.uid, { pod, state: 'blocked', cause: 'not asked to leave yet' }]),
  );
  const events = new EventEmitter().setMaxListeners(0);
  const roomSince = new Map<string, number>();
  const isOver = (): boolean => [...left.values()].every(({ state }) => state === 'failed');
  const report = (): void => {
    onProgress(pods.length - left.size, [...left.values()]);
    if (isOver()) events.emit('over');
  };
  if (isOver()) return [];

  await withTimeLimit(timeoutMs, evictions.signal, async (signal) => {
    setMaxListeners(0, signal);
    const over = once(events, 'over', { signal }).catch(() => undefined);
    void follow(api, {
      path: '/api/v1/pods',
      schema: podSchema,
      query: { fieldSelector: `spec.nodeName=${node}` },
      signal,
      onChange: (present) => {
        for (const uid of left.keys()) if (!present.has(uid)) left.delete(uid);
        report();
      },
    });
    void follow(api, {
      path: BUDGETS_PATH,
      schema: budgetSchema,
      signal,
      onChange: (budgets) => {
        for (const { metadata, status } of budgets.values()) {
          const room = `room:${metadata.namespace}:${metadata.name}`;
          if (status.disruptionsAllowed === 0) roomSince.delete(room);
          else if (!roomSince.has(room)) roomSince.set(room, performance.now());
          if (status.disruptionsAllowed > 0) events.emit(room);
        }
      },
    });

    if (pacer)
      void follow(api, {
        path: '/api/v1/pods',
        schema: podSchema,
        signal,
        onChange: (all) => {
          pacer.see([...all.values()]);
          events.emit('replicas');
        },
      });

    const limit = pLimit(MOST_AT_ONCE);
    const insist = async (straggler: Straggler): Promise<void> => {
      const { uid, namespace } = straggler.pod.metadata;
      for (let cause = pacer?.release(straggler.pod); cause; cause = pacer?.release(straggler.pod)) {
        Object.assign(straggler, { state: 'paced', cause });
        await once(events, 'replicas', { signal }).catch(() => undefined);
        if (signal.aborted) return;
      }
      while (!signal.aborted && left.has(uid)) {
        let askedAt = 0;
        const answer = await limit(async (): Promise<Answer> => {
          askedAt = performance.now();
          const cause = await evictions.holdBack(straggler.pod).catch(messageOf);
          return cause ? { state: 'blocked', cause } : await evict(api, straggler.pod, signal);
        });
        if (signal.aborted) return;
        Object.assign(straggler, answer);
        if (answer.state === 'leaving' && !evictions.waitForExit) left.delete(uid);
        report();
        if (answer.state !== 'blocked') return;
        const room = `room:${namespace}:${answer.budget ?? ''}`;
        // The budget may have freed up while the refusal was on its way.
        if ((roomSince.get(room) ?? 0) > askedAt) continue;
        await withTimeLimit(RETRY_MS, signal, (retry) => once(events, room, { signal: retry })).catch(
          () => undefined,
        );
      }
    };
    for (const straggler of left.values()) void insist(straggler);
    await over;
  });
  evictions.signal.throwIfAborted();
  return [...left.values()];
}

/** A pod that has gone already counts as evicted. */
export async function evictOnce(api: KubeApi, pod: Pod, signal?: AbortSignal): Promise<void> {
  const { name, namespace, uid } = pod.metadata;
  try {
    await api.send('POST', `/api/v1/namespaces/${namespace}/pods/${name}/eviction`, {
      // The UID keeps a retry from hitting a replacement with the same name.
      body: {
        apiVersion: 'policy/v1',
        kind: 'Eviction',
        metadata: { name, namespace },
        deleteOptions: { preconditions: { uid } },
      },
      signal,
    });
  } catch (error) {
    if (!hasStatus(error, 404) && !(hasStatus(error, 409) && /UID/.test(error.message))) throw error;
  }
}

async function evict(api: KubeApi, pod: Pod, signal: AbortSignal): Promise<Answer> {
  try {
    await evictOnce(api, pod, signal);
    return { state: 'leaving', cause: 'evicted, and still terminating' };
  } catch (error) {
    if (hasStatus(error, 429)) {
      const detail = error.causes.find(({ reason }) => reason === 'DisruptionBudget')?.message;
      const budget = detail && /disruption budget (\S+)/.exec(detail)?.[1];
      const cause = detail?.replace(/^The disruption budget /, 'PodDisruptionBudget ') ?? error.message;
      return { state: 'blocked', cause, budget };
    }
    // A webhook may deny with any code, and allow a moment later. Only these two take a person.
    const isWorthRetrying = !/more than one PodDisruptionBudget|cannot create resource/.test(
      messageOf(error),
    );
    return { state: isWorthRetrying ? 'blocked' : 'failed', cause: messageOf(error) };
  }
}
