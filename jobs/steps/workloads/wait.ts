import { bullets } from '../../../src/common/blocks.ts';
import { messageOf } from '../../../src/common/errors.ts';
import { count, firstFew } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import { isLive } from '../../../src/kube/drain/filters.ts';
import { isStale } from '../../../src/kube/node-agents.ts';
import { getNode, listPods } from '../../../src/kube/nodes.ts';
import { fullName, type Pod } from '../../../src/kube/objects.ts';
import {
  isReplicaOf,
  isServing,
  isUnschedulable,
  stillWanted,
  whyNotReady,
} from '../../../src/kube/replicas.ts';
import { done, retry, type StepRecord, skipped, warned } from '../../../src/runs/api/index.ts';
import { health } from '../../problems/buttons.ts';
import type { Step, StepContext, World } from '../../world.ts';
import { askWhetherToWait, choseToGoOn } from '../ask-to-wait.ts';
import { beforeRestart } from '../disruption/before-restart.ts';
import type { DrainFacts } from '../drain/facts.ts';
import { apiFor, type ClusterNode } from '../drain/node.ts';
import { replicasBefore } from './record.ts';

export interface Disturbance {
  machine: string;
  target: ClusterNode;
  drain?: DrainFacts;
}

interface Shortfall {
  workload: string;
  summary: string;
  /** Each pod that is not Ready, and why. */
  causes: string[];
}

const ID = 'await-workloads';
/** Long enough for pods to find the uncordoned node. The next run waits for those that are still starting. */
const LONGEST_UNDO_WAIT_MS = 30 * SECOND;

const gateTimeout = (world: World, { cluster }: ClusterNode): number =>
  world.cluster(cluster).config.timeouts.gate;

async function readShortfalls(
  step: StepContext,
  { machine, target, drain }: Disturbance,
): Promise<Shortfall[]> {
  const api = apiFor(step, target);
  const [pods, node] = await Promise.all([listPods(api), getNode(api, target.name)]);
  // A pod's Ready outlasts its node's reboot.
  const before = step.recall(beforeRestart(machine, step));
  const stale = before?.bootId !== node?.status.nodeInfo.bootID ? (before?.containerIds ?? []) : [];
  const isReady = (pod: Pod): boolean => isServing(pod) && !isStale(pod, { containerIds: stale });
  const isAway = node?.spec.unschedulable ?? true;

  const shortfalls = (step.recall(replicasBefore(target.name)) ?? []).map(
    async (replicas): Promise<Shortfall[]> => {
      const { workload } = replicas;
      const own = pods.filter((pod) => isLive(pod) && isReplicaOf(replicas, pod));
      const ready = own.filter(isReady).length;
      const stranded = (isAway && drain?.strandedReplicas[workload]) || 0;
      const excused = stranded && Math.max(stranded, own.filter(isUnschedulable).length);
      if (ready >= replicas.ready - excused) return [];
      const wanted = (await stillWanted(api, replicas, node)) - excused;
      if (ready >= wanted) return [];
      const causes = own
        .filter((pod) => !isReady(pod))
        .map((pod) =>
          isServing(pod) ? `${fullName(pod)} has not reported since the restart` : whyNotReady(pod),
        );
      return [
        {
          workload,
          summary: `${workload} has ${ready} of ${wanted} Ready`,
          causes: causes.length > 0 ? causes : [`its ${replicas.kind} has made no new pod`],
        },
      ];
    },
  );
  return (await Promise.all(shortfalls)).flat();
}

const describe = (shortfalls: Shortfall[]): string =>
  firstFew(
    shortfalls.map(({ summary }) => summary),
    3,
  );

/**
 * Until each workload that the node served has the Ready replicas that it had. While the node is cordoned, those that the
 * plan said can run nowhere else are not waited for.
 */
export function awaitWorkloads(disturbance: Disturbance): Step {
  const { target } = disturbance;
  return {
    id: ID,
    title: `Wait for the workloads of ${target.name}`,
    effect: 'read',
    canBeLeft: true,
    ifLeft: [`The workloads of ${target.name} were not all Ready again.`, health(target.cluster)],
    timeoutMs: (world) => gateTimeout(world, target),
    async act(step) {
      const disturbed = step.recall(replicasBefore(target.name))?.filter(({ ready }) => ready > 0) ?? [];
      if (disturbed.length === 0) return skipped();
      const shortfalls = await readShortfalls(step, disturbance);
      const [first] = shortfalls;
      const hasStranded =
        !first &&
        Boolean(disturbance.drain?.stranded.length) &&
        (await getNode(apiFor(step, target), target.name))?.spec.unschedulable;
      if (!first)
        return step.undoing
          ? skipped()
          : done(
              `The workloads of ${target.name} are ${hasStranded ? 'Ready, but for those with nowhere to run' : 'as Ready as before'}`,
            );
      const isExcused =
        !step.undoing &&
        choseToGoOn(
          step,
          ID,
          shortfalls.map(({ workload }) => workload),
        );
      return isExcused ? warned(describe(shortfalls)) : retry(first.summary);
    },
    async onTimeout(step, reason) {
      const shortfalls = await readShortfalls(step, disturbance).catch(messageOf);
      if (typeof shortfalls === 'string' && choseToGoOn(step, ID, [])) return warned(shortfalls);
      const known = typeof shortfalls === 'string' ? [] : shortfalls;
      if (known === shortfalls && known.length === 0) return retry(reason);
      const blocks = [
        {
          heading:
            known.length > 0
              ? `${count(known.length, 'workload')} of ${target.name} ${known.length > 1 ? 'are' : 'is'} not back`
              : `The workloads of ${target.name} can't be seen`,
        },
        ...(known.length > 0
          ? known.flatMap(({ summary, causes }) => [`${summary}:`, ...bullets(causes)])
          : [reason]),
      ];
      const stop = step.isCommitted() ? 'Stop here' : 'Cancel';
      return await askWhetherToWait(
        step,
        { key: ID, blocks, covers: known.map(({ workload }) => workload) },
        'Go on regardless',
        stop,
      );
    },
  };
}

/** An undo asks nobody: it waits a little, and reports. */
export function awaitWorkloadsInUndo(disturbance: Disturbance): Step {
  return {
    ...awaitWorkloads(disturbance),
    timeoutMs: (world) => Math.min(LONGEST_UNDO_WAIT_MS, gateTimeout(world, disturbance.target)),
    onTimeout: async (_, reason) => warned(reason),
  };
}

/** For a last message: the workloads that a person chose not to wait for. */
export function workloadsNotBack(steps: StepRecord[]): string[] {
  return steps.flatMap(({ id, status, note }) => (status === 'warned' && id.endsWith(ID) && note) || []);
}
