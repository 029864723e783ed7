import type { Block } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { findGuest, findMachine, findPhysical } from '../../../src/config/inventory.ts';
import type { Verdict } from '../../../src/etcd/quorum.ts';
import { chooseLeader, isHealthy, judge } from '../../../src/etcd/quorum.ts';
import type { EtcdView, Member } from '../../../src/etcd/view.ts';
import { labelOf, memberOnNode } from '../../../src/etcd/view.ts';
import { replaced } from '../../../src/kube/nodes.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import type {
  Disruption,
  DisruptionGuard,
  MemberRef,
  Outcome,
  PlannedMachine,
  Preparation,
} from '../../../src/runs/api/index.ts';
import { retry, retryThenRefuse } from '../../../src/runs/api/index.ts';
import type { StepContext, World } from '../../world.ts';
import { drainAgain } from '../drain/again.ts';
import { agreedLeader, describeInterruption, quorumRefusal } from '../etcd/quorum.ts';
import { probeServer, whyNotRejoin } from '../etcd/servers.ts';
import { recordBefore } from './before-restart.ts';
import { verdictsOnNestedServers, warnOfNestedServers } from './nested-servers.ts';
import type { Observation } from './observe.ts';
import { identityOf, observeMachine } from './observe.ts';
import { checkOwnMachine } from './own-machine.ts';
import { isDown, verdictsFor } from './verdict.ts';

// The one place that decides whether something may go down now: quorum, the leader's hand-over, whether it is still
// drained, and whether Slipway runs there. The engine asks it before every step that declares a disruption, in an undo too.

type Objection = Outcome | Preparation | undefined;

function handOver(world: World, cluster: string, from: Member, to: Member): Preparation {
  return {
    status: 'prepare',
    id: 'hand-over',
    title: `Move etcd's leader to ${labelOf(to)}`,
    note: `Moved etcd's leader to ${labelOf(to)}`,
    act: () =>
      world
        .cluster(cluster)
        .etcd.using(from, (leader) => leader.moveLeader(to.id))
        .then(() => undefined),
  };
}

/** Nothing if none of them leads, or if nobody could take over. */
function handOverFrom(
  world: World,
  cluster: string,
  view: EtcdView,
  leaving: string[],
): Preparation | undefined {
  const from = view.members.find(
    (member) => member.leader && leaving.includes(member.id) && isHealthy(member),
  );
  const to = from && chooseLeader(view.members, leaving);
  return from && to && handOver(world, cluster, from, to);
}

/** Downtime that the plan did not show gets a typed confirmation of its own. */
async function requireDowntimeConfirmed(step: StepContext, cluster: string, why: Block[]): Promise<void> {
  if (step.isDowntimeConfirmed(cluster)) return;
  await step.confirm(`downtime-${cluster}`, {
    blocks: [{ heading: `Take ${cluster} down?` }, 'No confirmation has covered this yet.', ...why],
    label: 'Confirm downtime',
    boundTo: why,
    downtimeIn: [cluster],
  });
}

async function objectionTo(
  step: StepContext,
  verdicts: (Verdict & { cluster: string })[],
): Promise<Outcome | undefined> {
  for (const verdict of verdicts) {
    if (verdict.decision === 'refused') return retryThenRefuse(quorumRefusal(verdict));
    if (verdict.decision === 'downtime')
      await requireDowntimeConfirmed(step, verdict.cluster, describeInterruption(verdict));
  }
  return undefined;
}

/** Only a leader is sure to hold every write, so in a shutdown the member that goes last leads. */
async function checkEnding(step: StepContext, { cluster, leader }: Disruption): Promise<Objection> {
  if (cluster) await requireDowntimeConfirmed(step, cluster, [`⚠️ Downtime: all of ${cluster} goes down.`]);
  if (!leader) return undefined;
  const view = await step.world.cluster(leader.cluster).etcd.observe();
  const [from, to] = [agreedLeader(view), view.members.find(({ id }) => id === leader.id)];
  return from && to && from !== to && isHealthy(to)
    ? handOver(step.world, leader.cluster, from, to)
    : undefined;
}

async function checkMember(
  step: StepContext,
  action: Disruption['action'],
  planned: MemberRef,
): Promise<Objection> {
  const { cluster, label } = planned;
  const view = await step.world.cluster(cluster).etcd.observe();
  if (!view.members.some(({ id }) => id === planned.id) && view.members.length > 0) {
    // Just after a removal, the member is off the list while a read may not yet go through. That is no refusal.
    if (!view.quorumProven) return retry(`etcd no longer lists ${label}, which a quorum has yet to confirm`);
    return view.members.some(({ node, status }) => node === label && status)
      ? retryThenRefuse(new Refusal(`${label} has joined etcd again, as a new member.`))
      : undefined;
  }
  const targets = [planned.id];
  const verdicts =
    action === 'stop'
      ? [judge(view, { action, targets }), judge(view, { action: 'remove', targets })]
      : [
          judge(view, {
            action: action === 'remove' || action === 'defragment' ? action : 'restart',
            targets,
          }),
        ];
  const objection = await objectionTo(
    step,
    verdicts.map((verdict) => ({ ...verdict, cluster })),
  );
  return objection ?? handOverFrom(step.world, cluster, view, targets);
}

function requireAsPlanned({ name, nodeUid, runner }: PlannedMachine, seen: Observation): void {
  if (nodeUid && seen.isApiUp && seen.node?.metadata.uid !== nodeUid)
    throw replaced({ name: seen.machine.node, uid: nodeUid });
  if (runner && seen.vm.booted && seen.vm.booted !== runner)
    throw new Refusal(`Something else has restarted ${name} on another runner since the plan was made.`);
}

function firstToDrain(step: StepContext, observations: Observation[]): Preparation | undefined {
  return observations
    .map((seen) => (isDown(seen.vm) ? undefined : drainAgain(step, seen.machine.name, seen)))
    .find(Boolean);
}

async function checkMachines(
  step: StepContext,
  disruption: Disruption,
  isLastLook: boolean,
): Promise<Objection> {
  const { world, undoing } = step;
  const { machines = [], host } = disruption;
  const onHost = host ? findPhysical(world.config, host.name).machines : [];
  const names = [...new Set([...machines, ...onHost].map(({ name }) => name))];
  const observations = await Promise.all(names.map((name) => observeMachine(world, name)));
  for (const seen of undoing ? [] : observations) {
    const planned = machines.find(({ name }) => name === seen.machine.name);
    if (planned) requireAsPlanned(planned, seen);
  }
  const action = disruption.action === 'stop' || disruption.action === 'remove' ? 'stop' : 'restart';
  const running = observations.filter(({ vm }) => !vm.isStopped);
  await checkOwnMachine(world, { ...disruption, action, machines: running.map(identityOf) });

  const objection = await objectionTo(step, verdictsFor(action, observations, undoing));
  if (objection) return objection;
  const drain = isLastLook
    ? firstToDrain(
        step,
        observations.filter(({ machine }) => machines.some(({ name }) => name === machine.name)),
      )
    : undefined;
  if (drain) return drain;
  for (const { machine, etcd } of observations) {
    const leaving = observations.flatMap((other) => memberOnNode(etcd, other.machine.node)?.id ?? []);
    const first = handOverFrom(world, machine.cluster, etcd, leaving);
    if (first) return first;
  }
  if (isLastLook && action === 'restart') for (const seen of observations) await recordBefore(step, seen);
  return undefined;
}

/** When all of their own cluster goes down, what runs in them can't be kept up, and the plan has warned of it. */
async function checkVms(step: StepContext, disruption: Disruption): Promise<Objection> {
  const { cluster = '', vms } = disruption;
  if (!vms || step.isDowntimeConfirmed(cluster)) return undefined;
  return await objectionTo(step, await verdictsOnNestedServers(step.world, disruption));
}

async function checkRejoin(step: StepContext, disruption: Disruption): Promise<Objection> {
  const { cluster = '', through = '', machines = [] } = disruption;
  await checkOwnMachine(step.world, disruption);
  const probe = await probeServer(step.world, cluster, through);
  const refusals = machines.map(({ name }) =>
    whyNotRejoin(findMachine(step.world.config, name), through, probe),
  );
  const refusal = refusals.find(Boolean);
  return refusal && retryThenRefuse(refusal);
}

async function areDown(world: World, guests: PlannedMachine[]): Promise<boolean> {
  const states = guests.map(({ name }) => readMicrovm(world.ssh(findGuest(world.config, name).host), name));
  return (await Promise.all(states)).every(isDown);
}

export const disruptionGuard: DisruptionGuard<World> = {
  vet: async (world, disruption) => [
    ...(await checkOwnMachine(world, disruption)),
    ...(await warnOfNestedServers(world, disruption)),
  ],

  async check(step, disruption, isLastLook) {
    const { action, member, machines = [] } = disruption;
    // Starting what is seen to be down is a repair, and needs no word from a cluster that may not answer.
    if (action === 'start' && (await areDown(step.world, machines))) return undefined;
    if (action === 'rejoin') return await checkRejoin(step, disruption);
    const isEnding = action === 'shutdown' || action === 'erase' || action === 'outage';
    if (!isEnding && !member)
      return (await checkVms(step, disruption)) ?? (await checkMachines(step, disruption, isLastLook));
    await checkOwnMachine(step.world, disruption);
    const isStillToDrain = member && isLastLook && !step.isCommitted();
    const drain = firstToDrain(
      step,
      await Promise.all((isStillToDrain ? machines : []).map(({ name }) => observeMachine(step.world, name))),
    );
    if (drain) return drain;
    return await (member ? checkMember(step, action, member) : checkEnding(step, disruption));
  },
};
