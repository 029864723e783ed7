import { bullets } from '../../../src/common/blocks.ts';
import { Failure, raise } from '../../../src/common/errors.ts';
import { count, formatDuration } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import {
  isWaitingOnDrain,
  listMachines,
  type Machine,
  mismatches,
  skipDrain,
  skipsDrain,
  whatHolds,
} from '../../../src/kube/harvester/machines.ts';
import { getLonghornNode } from '../../../src/kube/longhorn/volumes.ts';
import { getNode, listNodes, nodePath } from '../../../src/kube/nodes.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, forGood, retry } from '../../../src/runs/api/index.ts';
import { apiFor, type ClusterNode, readIfPresent } from '../../steps/drain/node.ts';
import type { Consent, Step, StepContext } from '../../world.ts';
import type { MachineRef, RemovalFacts } from './facts.ts';
import { deleteLonghornNode } from './storage.ts';

/** How long Cluster API gets to finish by itself. */
const STUCK_AFTER_MS = 3 * SECOND;

async function present(step: StepContext, target: ClusterNode, refs: MachineRef[]): Promise<Machine[]> {
  return ((await listMachines(apiFor(step, target))) ?? []).filter(({ metadata }) =>
    refs.some(({ uid }) => uid === metadata.uid),
  );
}

/** Rancher holds a server's Machine until no other node is joined through it, which can take minutes. */
function deleteMachines(
  id: string,
  target: ClusterNode,
  refs: MachineRef[],
  consent: Consent,
  timeoutMs: number,
): Step {
  const names = refs.map(({ name }) => name).join(', ');
  const firstSeen: Memo<number> = { key: `${id}-deleting-since` };
  return {
    id,
    title: `Delete the Machine ${names}`,
    effect: 'irreversible',
    consent,
    timeoutMs,
    destroys: forGood(refs.map(({ name }) => `delete the Machine ${name}`)),
    isDone: async (step) => (await present(step, target, refs)).length === 0,
    async act(step) {
      const api = apiFor(step, target);
      if (!step.recall(firstSeen)) await step.remember(firstSeen, Date.now());
      const isStuck = Date.now() - (step.recall(firstSeen) ?? 0) > STUCK_AFTER_MS;
      for (const machine of await present(step, target, refs)) {
        if (!machine.metadata.deletionTimestamp) await api.remove(machine.path, machine.metadata.uid);
        else if (isStuck && !skipsDrain(machine)) {
          await skipDrain(api, machine);
          if (isWaitingOnDrain(machine))
            await step.say(
              `🔧 The Machine ${machine.metadata.name} was stuck draining a node that is gone. Told Cluster API to skip that.`,
            );
        }
      }
      const [left] = await present(step, target, refs);
      return left
        ? retry(`The Machine ${left.metadata.name} is still being deleted, held by ${whatHolds(left)}`)
        : done(`Deleted the Machine ${names}`);
    },
    onTimeout: async (_, reason) =>
      raise(
        new Failure(`${reason}.`, {
          details: [
            "Rancher's log in cattle-system says what it waits for. Add no node of the same name until the Machine has gone.",
          ],
        }),
      ),
  };
}

export function offerToDeleteStaleMachines({ target, machines }: RemovalFacts, timeoutMs: number): Step[] {
  const planned = machines?.stale ?? [];
  if (planned.length === 0) return [];
  const consent: Consent = {
    key: 'stale-machines',
    async describe(step) {
      const api = apiFor(step, target);
      const left = await present(step, target, planned);
      const stale = mismatches(await listNodes(api), left, Date.now()).filter((mismatch) => mismatch.stale);
      if (stale.length < left.length) throw new Failure('A Machine that looked stale has a Node now.');
      return {
        blocks: [
          { heading: `Delete ${count(stale.length, 'stale Machine')}?` },
          ...bullets(
            stale.map(({ text }) => text),
            stale.length,
          ),
          'The removal goes on either way.',
        ],
        label: 'Confirm deletion',
        alternative: 'Leave them',
        typed: target.cluster,
        boundTo: left.map(({ metadata }) => metadata.uid),
      };
    },
  };
  return [deleteMachines('delete-stale-machines', target, planned, consent, timeoutMs)];
}

function deleteNode({ target, membership }: RemovalFacts, consent: Consent): Step {
  // Finalizers may hold it for a while, which `verifyGone` waits for.
  const isDeleted = async (step: StepContext): Promise<boolean> => {
    const node = await readIfPresent(step, target);
    return !node || node.metadata.deletionTimestamp !== undefined;
  };
  return {
    id: 'delete-node',
    title: `Delete the Node ${target.name}`,
    effect: 'irreversible',
    consent,
    destroys: forGood([`delete the Node ${target.name}`]),
    disrupts: { action: 'remove', cluster: target.cluster, member: membership?.member },
    isDone: isDeleted,
    async act(step) {
      await apiFor(step, target).remove(nodePath(target.name), target.uid);
      return (await isDeleted(step))
        ? done(`Deleted the Node ${target.name}`)
        : retry('the Node is still there');
    },
  };
}

async function tracesOf(
  step: StepContext,
  { target, membership, machines, replicas }: RemovalFacts,
): Promise<string[]> {
  const api = apiFor(step, target);
  const [node, view, ownMachines, longhornNode] = await Promise.all([
    getNode(api, target.name),
    membership && step.world.cluster(target.cluster).etcd.observe(),
    machines?.own ? present(step, target, [machines.own]) : [],
    replicas && getLonghornNode(api, target.name),
  ]);
  if (node && node.metadata.uid !== target.uid)
    throw new Failure(
      `${target.name} has registered again, so something has started it. Stop it, delete its Node, and resume.`,
    );
  return [
    ...(node ? [`the Node, held by ${node.metadata.finalizers.join(', ') || 'nothing'}`] : []),
    ...(view && !view.quorumProven ? ['no proven quorum'] : []),
    ...(view?.members
      .filter((member) => member.node === target.name)
      .map(({ id }) => `the etcd member ${id}`) ?? []),
    ...ownMachines.map(({ metadata }) => `the Machine ${metadata.name}`),
    ...(longhornNode ? ["Longhorn's node"] : []),
  ];
}

function verifyGone(facts: RemovalFacts, settleMs: number, timeoutMs: number): Step {
  let goneSince: number | undefined;
  return {
    id: 'verify-gone',
    title: `Check that ${facts.target.name} stays gone`,
    effect: 'read',
    timeoutMs: timeoutMs + settleMs,
    async act(step) {
      const traces = await tracesOf(step, facts);
      goneSince = traces.length > 0 ? undefined : (goneSince ?? Date.now());
      if (goneSince === undefined) return retry(`Still there: ${traces.join('; ')}`);
      return Date.now() - goneSince >= settleMs
        ? done(`${facts.target.name} has stayed gone for ${formatDuration(settleMs)}`)
        : retry('Making sure that it stays gone');
    },
  };
}

export function forgetNode(
  facts: RemovalFacts,
  consent: Consent,
  timeouts: { settle: number; gate: number; machine: number },
): Step[] {
  const { target, machines, replicas } = facts;
  return [
    deleteNode(facts, consent),
    ...(machines?.own
      ? [deleteMachines('delete-machine', target, [machines.own], consent, timeouts.machine)]
      : []),
    ...(replicas ? [deleteLonghornNode(target, consent)] : []),
    verifyGone(facts, timeouts.settle, timeouts.gate),
  ];
}
