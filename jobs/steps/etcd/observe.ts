import { type Block, bullets } from '../../../src/common/blocks.ts';
import { Failure, Refusal, raise, Unreachable, UsageError } from '../../../src/common/errors.ts';
import { firstFew, formatDuration } from '../../../src/common/format.ts';
import { normalise, unknownName } from '../../../src/common/names.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import { readDatastore } from '../../../src/distros/distribution.ts';
import { majorityOf, votersOf } from '../../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../../src/etcd/view.ts';
import type { MemberRef } from '../../../src/runs/api/index.ts';
import { recoverEtcd, restoreEtcd } from '../../problems/buttons.ts';
import type { Cluster, World } from '../../world.ts';

export const refTo = (cluster: string, member: Member): MemberRef => ({
  cluster,
  id: member.id,
  label: labelOf(member),
});

export async function isOnSqlite(world: World, cluster: Cluster): Promise<boolean> {
  const servers = cluster.machines.filter(({ role }) => role === 'server');
  const datastores = await Promise.all(
    servers.map(({ machine }) =>
      withDeadline(readDatastore(world.ssh(machine), cluster.program), 0.7 * SECOND, machine).catch(
        () => undefined,
      ),
    ),
  );
  return datastores.includes('sqlite');
}

function whoToBringBack(cluster: Cluster, view: EtcdView): string {
  const voters = votersOf(view.members);
  if (voters.length === 0) {
    const servers = cluster.machines.filter(({ role }) => role === 'server').map(({ node }) => node);
    return `Bring back a majority of the servers${servers.length > 0 ? ` (${servers.join(', ')})` : ''}, with their disks.`;
  }
  const away = voters.filter(({ status }) => !status).map(labelOf);
  const short = majorityOf(voters.length) - (voters.length - away.length);
  return `Bring back ${short < away.length ? `${short} of ` : ''}${away.join(', ')}, with the data on disk. Quorum then returns by itself.`;
}

/** What to do about a lost quorum: bring members back, or else restore. */
export async function waysBackToQuorum(cluster: Cluster, view: EtcdView): Promise<Block[]> {
  const voters = votersOf(view.members);
  if (voters.length > 0 && voters.filter(({ status }) => status).length >= majorityOf(voters.length)) {
    return ['', 'Enough members answer, so this may be an election. Ask again in ten seconds.'];
  }
  const [newest] = await cluster.snapshots.list();
  return [
    { heading: 'To get quorum back' },
    whoToBringBack(cluster, view),
    { heading: 'If they are gone for good' },
    "Recover from a server that still has etcd's data, or else restore a snapshot.",
    newest
      ? `Slipway's newest is ${formatDuration(Date.now() - newest.takenAt)} old.`
      : `Slipway has none, but ${cluster.program} takes its own.`,
    recoverEtcd(cluster.name),
    restoreEtcd(cluster.name),
  ];
}

export async function noMemberAnswers(cluster: Cluster, view: EtcdView): Promise<Failure> {
  const details = cluster.etcd.isConfigured
    ? [
        ...bullets(view.problems, 7),
        'If the cluster is in fact up, fix the way to it and ignore the rest.',
        ...(await waysBackToQuorum(cluster, view)),
      ]
    : ['The config gives no way to reach it. List a guest or node with "role: server", or set etcd.direct.'];
  return new Failure(`No etcd member of ${cluster.name} answers.`, { details });
}

export async function requireEtcd(world: World, cluster: Cluster): Promise<void> {
  if (await isOnSqlite(world, cluster))
    throw new Refusal(`${cluster.name} is a k3s on SQLite, so it has no etcd.`);
}

/** A look has two seconds, which new connections over a slow link can use up. */
const LOOKS = 3;

/** For a plan: a view with members in it, or the reason why there is none. */
export async function observeEtcd(world: World, clusterName: string): Promise<EtcdView> {
  const cluster = world.cluster(clusterName);
  let view = await cluster.etcd.observe();
  for (let looks = 1; looks < LOOKS && view.members.length === 0; looks += 1)
    view = await cluster.etcd.observe();
  if (view.members.length > 0) return view;
  await requireEtcd(world, cluster);
  throw await noMemberAnswers(cluster, view);
}

/** Silence says nothing about who the members are. */
function answered(view: EtcdView): EtcdView {
  if (view.members.length > 0) return view;
  throw new Unreachable(`no etcd member answers (${firstFew(view.problems, 3)})`);
}

/** For a step, which the engine tries again while etcd is silent. */
export async function reachEtcd(world: World, cluster: string): Promise<EtcdView> {
  return answered(await world.cluster(cluster).etcd.observe());
}

/** By node name, member name or hex ID. */
export function findMember(view: EtcdView, typed: string): Member {
  const wanted = normalise(typed);
  const matches = view.members.filter(
    ({ id, name, node }) =>
      id === wanted.replace(/^(0x)?0*/, '') || [name, node].map(normalise).includes(wanted),
  );
  if (matches.length > 1) {
    throw new UsageError(
      `${matches.length} members go by "${typed}". Give the ID: ${matches.map(({ id, condition }) => `${id} (${condition})`).join(', ')}.`,
    );
  }
  return (
    matches[0] ??
    raise(
      unknownName(
        'member',
        typed,
        view.members.flatMap(({ id, node }) => (node ? [node, id] : [id])),
      ),
    )
  );
}

export function plannedMember(view: EtcdView, { id, label }: MemberRef): Member {
  return (
    answered(view).members.find((member) => member.id === id) ??
    raise(new Refusal(`etcd no longer lists ${label} (${id}).`))
  );
}
