import { Refusal, raise, Unreachable } from '../../../src/common/errors.ts';
import { findMachine } from '../../../src/config/inventory.ts';
import { startOf } from '../../../src/distros/flags.ts';
import { type Install, readInstall } from '../../../src/distros/node-install.ts';
import { readTraces, type Traces } from '../../../src/distros/server-setup.ts';
import { hostRisksWith } from '../../../src/etcd/quorum.ts';
import type { EtcdView } from '../../../src/etcd/view.ts';
import { getNode, requireSameBoot } from '../../../src/kube/nodes.ts';
import { isTrue } from '../../../src/kube/objects.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import type { MemberRef } from '../../../src/runs/api/index.ts';
import { removalOf } from '../../../src/state/removals.ts';
import { removeMember, startGuest } from '../../problems/buttons.ts';
import { isOnSqlite, noMemberAnswers, refTo } from '../../steps/etcd/observe.ts';
import { requireAllowed } from '../../steps/etcd/quorum.ts';
import { judgeRemoval } from '../../steps/etcd/remove-member.ts';
import type { World } from '../../world.ts';
import { objectionToJoining, standingOf, votersBesides } from './rules.ts';

export interface Target {
  cluster: string;
  machine: string;
  node: string;
}

/** A machine that is to become a server. */
export interface Candidate extends Target {
  method: 'guest' | 'nixos' | 'installer';
  /** Set if it has a member that answers, which leaves nothing to change. */
  membership?: 'voter' | 'learner';
  /** Absent for a guest that is stopped. */
  inside?: { install: Install; traces: Traces };
  oldMembers: MemberRef[];
  /** The other voters, by ID. */
  voters: string[];
  /** Physical hosts whose loss would stop the cluster once it votes. */
  hostRisks: string[];
  wasRemoved: boolean;
}

async function observeMembers(world: World, name: string): Promise<EtcdView> {
  const cluster = world.cluster(name);
  const view = await cluster.etcd.observe();
  if (view.members.length > 0) return view;
  if (!(await isOnSqlite(world, cluster))) throw await noMemberAnswers(cluster, view);
  throw new Refusal(`${name} is a k3s on SQLite, which can have one server only.`, {
    details: ['Restart that server with --cluster-init, which moves it to etcd. Then promote.'],
  });
}

async function lookInside(world: World, { cluster, machine }: Target): Promise<Candidate['inside']> {
  const [inside, { program }] = [world.ssh(machine), world.cluster(cluster)];
  try {
    return { install: await readInstall(inside, program), traces: await readTraces(inside, program) };
  } catch (error) {
    if (!(error instanceof Unreachable)) throw error;
    throw new Refusal(
      `Slipway must see ${machine}'s disk before it makes it a server, and can't: ${error.message}`,
    );
  }
}

export async function observeCandidate(world: World, machine: string): Promise<Candidate> {
  const { cluster, node: name, isGuest, host, role } = findMachine(world.config, machine);
  const target = { cluster, machine, node: name };
  const view = await observeMembers(world, cluster);
  const own = view.members.filter(({ node }) => node === name);
  const basics = {
    ...target,
    voters: votersBesides(view, name).map(({ id }) => id),
    hostRisks: hostRisksWith(view.members, { node: name, host }),
    wasRemoved: (await removalOf(world.config, cluster, name).read()) !== undefined,
  };
  const live = own.find(({ status }) => status);
  if (live)
    return { ...basics, method: 'installer', membership: live.learner ? 'learner' : 'voter', oldMembers: [] };

  const isStopped = isGuest && (await readMicrovm(world.ssh(host), machine)).isStopped;
  const [inside, node] = await Promise.all([
    isStopped ? undefined : lookInside(world, target),
    getNode(world.cluster(cluster).kube, name).catch((error) =>
      raise(objectionToJoining(view, name) ?? error),
    ),
  ]);
  const isReady = node !== undefined && isTrue(node, 'Ready');
  const signs = {
    runsAsAgent: isReady && startOf(node, world.cluster(cluster).program)?.role === 'agent',
    disk: inside?.traces,
  };
  if (own.some((member) => standingOf(member, signs) === 'silent-voter')) {
    throw new Refusal(`${name} is a voter that is down, and its data is left alone.`, {
      details: ['Start it. Or, if its data is bad, remove its member first.', removeMember(cluster, name)],
      away: [name],
    });
  }
  const objection = objectionToJoining(view, name);
  if (objection) throw objection;
  for (const member of own) requireAllowed(judgeRemoval(view, member));
  if (inside) requireSameBoot(machine, inside.install.bootId, node);
  if (!inside && role !== 'server' && !basics.wasRemoved) {
    throw new Refusal(`${machine} is stopped, and Slipway must see its disk before it makes it a server.`, {
      details: [startGuest(machine)],
    });
  }
  const method = isGuest ? 'guest' : inside?.install.isNixos ? 'nixos' : 'installer';
  return { ...basics, method, inside, oldMembers: own.map((member) => refTo(cluster, member)) };
}
