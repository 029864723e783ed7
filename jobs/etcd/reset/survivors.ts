import { type Block, bullets } from '../../../src/common/blocks.ts';
import { count } from '../../../src/common/format.ts';
import { majorityOf } from '../../../src/etcd/quorum.ts';
import { nodeNameOf } from '../../../src/etcd/view.ts';
import { isReachable, type ReachableServer, type Server } from '../../steps/etcd/servers.ts';

// Who has etcd's data, and whether quorum can return without a reset. Pure.

export const revisionOf = ({ inside }: ReachableServer): string | undefined => inside.probe.status?.revision;

/** Those that missed the last reset hold the cluster from before it, unless they have joined the new one since. */
export function staleAmong(servers: Server[], pending: string[] = []): Server[] {
  const members = servers
    .filter(({ node }) => !pending.includes(node))
    .flatMap(({ inside }) => inside?.probe.members ?? [])
    .map(({ name }) => nodeNameOf(name));
  return servers.filter(({ node }) => pending.includes(node) && !members.includes(node));
}

/** Those with data, newest first. One whose etcd doesn't answer has only the time of its last write to go by. */
export function survivorsAmong(servers: Server[]): ReachableServer[] {
  const survivors = servers
    .filter(isReachable)
    .filter(({ inside }) => inside.data && !inside.probe.status?.learner);
  const newness = ({ inside: { probe, data } }: ReachableServer): number[] => [
    Number(probe.status?.revision ?? -1),
    probe.status ? probe.status.raftIndex : (data?.wroteAt ?? 0),
  ];
  return survivors.toSorted((a, b) => {
    const [ours, theirs] = [newness(a), newness(b)];
    return theirs.map((value, index) => value - (ours[index] ?? 0)).find(Boolean) ?? 0;
  });
}

/** How many writes the newest has that this one lacks. Nothing if that can't be known. */
export function writesLostWith(chosen: ReachableServer, survivors: ReachableServer[]): number | undefined {
  const revisions = survivors.map(revisionOf);
  const own = revisionOf(chosen);
  if (survivors.length === 1) return 0;
  return own === undefined
    ? undefined
    : Math.max(...revisions.map((revision) => Number(revision ?? 0))) - Number(own);
}

export function describeSurvivors(chosen: ReachableServer, survivors: ReachableServer[]): Block[] {
  const [newest = chosen] = survivors;
  const lost = writesLostWith(chosen, survivors);
  const line = (server: ReachableServer): Block[] => {
    const [revision, behind] = [revisionOf(server), writesLostWith(server, survivors)];
    if (revision === undefined)
      return [
        {
          text: `• ${server.machine}: its etcd doesn't answer. It last wrote`,
          time: server.inside.data?.wroteAt ?? 0,
        },
      ];
    return bullets([
      `${server.machine}: revision ${revision}, ${behind ? `which loses ${count(behind, 'write')}` : 'the newest'}`,
    ]);
  };
  const isDoubtful = survivors.length > 1 && survivors.some((server) => revisionOf(server) === undefined);
  return [
    ...(lost
      ? [
          `⚠️ ${chosen.machine} lacks ${count(lost, 'write')} that ${newest.machine} has. ${newest.machine} is the better choice.`,
        ]
      : []),
    ...(isDoubtful
      ? ["⚠️ Not every revision can be read, so Slipway can't be sure which data is the newest."]
      : []),
    { heading: 'Servers with data' },
    ...survivors.flatMap(line),
  ];
}

export interface WayOut {
  /** Servers that are on, with their data, and whose unit is stopped. */
  units: ReachableServer[];
  /** What else must come back. Empty if starting those is enough. */
  machines: Server[];
}

/** Nothing if quorum would stay lost with all of these back. */
export function harmlessWayOut(servers: Server[]): WayOut | undefined {
  const roster = survivorsAmong(servers).find(({ inside }) => inside.probe.members)?.inside.probe.members;
  const voters = roster?.filter(({ learner }) => !learner).map(({ name }) => nodeNameOf(name));
  const voting = servers.filter(({ node }) => voters?.includes(node) ?? true);
  const withData = voting.filter(isReachable).filter(({ inside }) => inside.data);
  const running = withData.filter(({ inside }) => inside.probe.status);
  const units = withData.filter(({ inside }) => !inside.probe.status && !inside.isRunning);
  const machines = voting.filter(({ away }) => away === 'stopped' || away === 'host-silent');
  const short = majorityOf(voters?.length ?? servers.length) - running.length;
  if (short <= 0 || units.length + machines.length < short) return undefined;
  return { units, machines: units.length >= short ? [] : machines };
}
