import { type Block, bullets, listedInFull } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { count } from '../../../src/common/format.ts';
import { hasStatus, type KubeApi } from '../../../src/kube/api.ts';
import {
  fatesOfReplicas,
  getLonghornNode,
  LONGHORN,
  type LonghornNode,
  type ReplicaFate,
  readLonghorn,
  setLonghornScheduling,
} from '../../../src/kube/longhorn/volumes.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, forGood, retry } from '../../../src/runs/api/index.ts';
import { apiFor, type ClusterNode } from '../../steps/drain/node.ts';
import type { Consent, Step, StepContext } from '../../world.ts';

const schedulingBefore: Memo<LonghornNode['spec']> = { key: 'longhorn-scheduling' };

/** Nothing if Longhorn doesn't know the node. No replica can be copied off a node that is down. */
export async function readReplicas(
  api: KubeApi,
  node: string,
  isUp: boolean,
): Promise<ReplicaFate[] | undefined> {
  const longhorn = await readLonghorn(api);
  if (!longhorn?.nodes.some(({ metadata }) => metadata.name === node)) return undefined;
  return fatesOfReplicas(longhorn, node).map((fate) => ({ ...fate, canMove: fate.canMove && isUp }));
}

/** `moving` says whether a replica that can still move counts as safe. Before the uninstall it no longer does. */
export function requireCopiesElsewhere(
  fates: ReplicaFate[],
  node: string,
  moving: 'counts' | 'is-over',
): ReplicaFate[] {
  const last = fates.filter(
    ({ copiesElsewhere, canMove }) => copiesElsewhere === 0 && !(canMove && moving === 'counts'),
  );
  if (last.length === 0) return fates;
  throw new Refusal(
    `${node} holds the last replica of ${count(last.length, 'volume')}, and it can't be moved:`,
    {
      details: [
        ...bullets(
          last.map(({ label }) => label),
          5,
        ),
        'Give Longhorn another node that takes replicas, or back the volume up and delete it.',
      ],
    },
  );
}

export function describeReducedRedundancy(fates: ReplicaFate[]): Block[] {
  return listedInFull(
    '⚠️ These volumes lose a replica that no other node takes over now:',
    fates.map(({ label, copiesElsewhere }) => `${label}: ${count(copiesElsewhere, 'replica')} left`),
  );
}

async function setScheduling(
  step: StepContext,
  target: ClusterNode,
  wanted: LonghornNode['spec'],
): Promise<boolean> {
  await setLonghornScheduling(apiFor(step, target), target.name, wanted);
  const spec = (await getLonghornNode(apiFor(step, target), target.name))?.spec;
  return (
    spec?.allowScheduling === wanted.allowScheduling && spec.evictionRequested === wanted.evictionRequested
  );
}

export function stopReplicaScheduling(target: ClusterNode, evicts: boolean): Step {
  return {
    id: 'longhorn-stop',
    title: `Stop Longhorn scheduling on ${target.name}`,
    effect: 'reversible',
    undo: [restoreReplicaScheduling(target)],
    async guard(step) {
      const node = await getLonghornNode(apiFor(step, target), target.name);
      if (node && !step.recall(schedulingBefore)) await step.remember(schedulingBefore, node.spec);
      return undefined;
    },
    act: async (step) =>
      (await setScheduling(step, target, { allowScheduling: false, evictionRequested: evicts }))
        ? done(
            `Stopped Longhorn scheduling on ${target.name}${evicts ? ', and asked its replicas to move' : ''}`,
          )
        : retry("Longhorn's node does not show it"),
  };
}

function restoreReplicaScheduling(target: ClusterNode): Step {
  return {
    id: 'longhorn-restore',
    title: `Restore Longhorn scheduling on ${target.name}`,
    effect: 'reversible',
    async act(step) {
      const before = step.recall(schedulingBefore);
      return !before || (await setScheduling(step, target, before))
        ? done(`Restored Longhorn scheduling on ${target.name}`)
        : retry("Longhorn's node does not show it");
    },
  };
}

/** `expected` are the volumes whose replica the plan said would move: those are waited for until they have left. */
export function awaitReplicas(target: ClusterNode, expected: string[], timeoutMs: number): Step {
  const pending = async (step: StepContext): Promise<string[]> => {
    const fates = requireCopiesElsewhere(
      (await readReplicas(apiFor(step, target), target.name, true)) ?? [],
      target.name,
      'counts',
    );
    return fates
      .filter(({ canMove, volume }) => canMove || expected.includes(volume))
      .map(({ label }) => label);
  };
  return {
    id: 'longhorn-evict',
    title: `Move Longhorn replicas off ${target.name}`,
    effect: 'read',
    timeoutMs,
    async act(step) {
      const left = await pending(step);
      return left.length > 0
        ? retry(`Replicas still to move: ${left.length} (${left[0]})`)
        : done('Every volume has a good replica elsewhere');
    },
    onTimeout: async (step) =>
      step.ask({
        key: 'replicas',
        covers: [],
        blocks: [
          { heading: `Replicas have not left ${target.name}` },
          ...bullets(await pending(step), 5),
          'Check in Longhorn that another node has the disk space, and the tags, for them.',
        ],
        choices: [
          { id: 'wait', label: 'Keep waiting', style: 'primary' },
          { id: 'cancel', label: 'Cancel', style: 'plain' },
        ],
      }),
  };
}

/** Longhorn's webhook refuses to delete a node that allows scheduling or has replicas, so its own clean-up can fail. */
export function deleteLonghornNode(target: ClusterNode, consent: Consent): Step {
  const isGone = async (step: StepContext): Promise<boolean> =>
    !(await getLonghornNode(apiFor(step, target), target.name));
  return {
    id: 'delete-longhorn-node',
    title: "Delete Longhorn's node",
    effect: 'irreversible',
    consent,
    destroys: forGood(["delete Longhorn's node, and its replicas"]),
    isDone: isGone,
    async act(step) {
      const api = apiFor(step, target);
      const longhorn = await readLonghorn(api);
      const node = longhorn?.nodes.find(({ metadata }) => metadata.name === target.name);
      if (!longhorn || !node) return done();
      requireCopiesElsewhere(fatesOfReplicas(longhorn, target.name), target.name, 'is-over');
      try {
        if (node.spec.allowScheduling)
          await setLonghornScheduling(api, target.name, { ...node.spec, allowScheduling: false });
        for (const { metadata } of longhorn.replicas.filter(({ spec }) => spec.nodeID === target.name))
          await api.remove(`${LONGHORN}/replicas/${metadata.name}`, metadata.uid);
        await api.remove(`${LONGHORN}/nodes/${target.name}`, node.metadata.uid);
      } catch (error) {
        // It goes on refusing until it has noticed that the Node is gone.
        if (hasStatus(error, 400, 403, 404, 422, 500)) return retry(error.message);
        throw error;
      }
      return (await isGone(step)) ? done("Deleted Longhorn's node") : retry("Longhorn's node is still there");
    },
  };
}
