import type { Alarm, ListedMember, MemberStatus } from './member-client.ts';

/** What came back from one address. */
export interface Probe {
  route: string;
  /** The node at that address, when the config says. */
  node?: string;
  /** The listed member that was expected there. */
  expectedId?: string;
  status?: MemberStatus;
  members?: ListedMember[];
  readSucceeded: boolean;
  /** The machine itself said that nothing listens on the port. */
  refused: boolean;
  problem?: string;
}

export type Condition =
  | 'healthy'
  | 'lagging'
  /** It answers, but no linearizable read went through it. */
  | 'no-quorum'
  | 'stopped'
  | 'never-started'
  /** No answer. It may be dead, frozen, or fine and cut off from Slipway alone. */
  | 'unknown';

export interface Member {
  id: string;
  name: string;
  node: string;
  /** The physical host, when the config knows it. */
  host?: string;
  witness: boolean;
  learner: boolean;
  leader: boolean;
  condition: Condition;
  /** Whether a Node stands for it. Absent when the Kubernetes API did not say. */
  hasNode?: boolean;
  problem?: string;
  route?: string;
  status?: MemberStatus;
  /** Raft entries behind the furthest member. */
  lag?: number;
}

export interface EtcdView {
  members: Member[];
  quorumProven: boolean;
  alarms: { memberId: string; alarm: Alarm }[];
  /** Ways in which the members' accounts of the cluster contradict each other. */
  disagreements: string[];
  /** Nodes whose own machine says that nothing listens on etcd's port. Known even when no member answers. */
  stoppedNodes: string[];
  /** Why addresses that match no member gave nothing. */
  problems: string[];
}

/** What Kubernetes and the config know about the machines behind the members. */
export interface Placement {
  /** Absent when the API did not answer. */
  nodes?: { name: string; memberName?: string; witness: boolean }[];
  /** The witnesses as of the API's last answer, for when it gives none. A Node keeps that role for life. */
  knownWitnesses?: string[];
  hostOf(node: string): string | undefined;
}

/** Probes of a busy cluster land a moment apart, so a small gap is not lag. */
const MOST_LAG = 1000;

/** k3s and RKE2 name a member `<node>-<8 hex digits>`. */
export function nodeNameOf(memberName: string): string {
  return memberName.replace(/-[0-9a-f]{8}$/, '');
}

function mostCommon<T>(values: T[]): T | undefined {
  const votes = (value: T): number => values.filter((other) => other === value).length;
  return values.toSorted((a, b) => votes(b) - votes(a))[0];
}

function conditionOf(listed: ListedMember, probes: Probe[], lag: number | undefined): Condition {
  if (lag === undefined) {
    if (listed.name === '') return 'never-started';
    return probes.some(({ refused }) => refused) ? 'stopped' : 'unknown';
  }
  const answers = probes.filter(({ status }) => status?.id === listed.id);
  const isInTouch = answers.some(({ readSucceeded, status }) =>
    listed.learner ? status?.leaderId : readSucceeded,
  );
  if (lag > MOST_LAG) return 'lagging';
  return isInTouch ? 'healthy' : 'no-quorum';
}

function disagreementsAmong(probes: Probe[], label: (id: string) => string): string[] {
  const accounts = (topic: string, claimOf: (probe: Probe) => string | undefined): string[] => {
    const claims = new Map<string, Set<string>>();
    for (const probe of probes) {
      const claim = claimOf(probe);
      if (!claim || !probe.status) continue;
      claims.set(claim, (claims.get(claim) ?? new Set()).add(probe.node ?? label(probe.status.id)));
    }
    const sides = [...claims].map(([claim, who]) => `${claim} (${[...who].join(', ')})`);
    return claims.size > 1 ? [`Members disagree on ${topic}: ${sides.join(' against ')}`] : [];
  };
  const roster = ({ members }: Probe): string | undefined =>
    members
      ?.map(({ id, learner }) => `${id.slice(0, 6)}${learner ? '*' : ''}`)
      .sort()
      .join('+');
  const clusters = accounts('the cluster ID', ({ status }) => status?.clusterId);
  if (clusters.length > 0) return clusters;
  return [
    ...accounts('the leader', ({ status }) => status?.leaderId && label(status.leaderId)),
    ...accounts('who the members are', roster),
  ];
}

/** Puts the probes together into one account of the cluster. */
export function assembleView(probes: Probe[], placement: Placement): EtcdView {
  // After a reset, a server that was away speaks for a cluster that is no more. It has no quorum.
  const quorateFirst = (a: Probe, b: Probe): number => Number(b.readSucceeded) - Number(a.readSucceeded);
  const distinct = [
    ...new Map(
      probes.toSorted(quorateFirst).flatMap(({ status }) => (status ? [[status.id, status]] : [])),
    ).values(),
  ];
  const clusterId = mostCommon(distinct.map((status) => status.clusterId));
  const ours = probes.filter(({ status }) => status && status.clusterId === clusterId);
  const statuses = distinct.filter((status) => status.clusterId === clusterId);
  const furthest = Math.max(0, ...statuses.map(({ raftIndex }) => raftIndex));
  const leaderId = mostCommon(statuses.flatMap((status) => status.leaderId ?? []));
  const roster = ours
    .filter((probe) => probe.members)
    .sort(
      (a, b) => quorateFirst(a, b) || (b.status?.appliedIndex ?? 0) - (a.status?.appliedIndex ?? 0),
    )[0]?.members;

  const used = new Set<Probe>();
  const members = (roster ?? []).map((listed): Member => {
    const node =
      placement.nodes?.find(({ memberName }) => memberName === listed.name) ??
      placement.nodes?.find(({ name, memberName }) => !memberName && name === nodeNameOf(listed.name));
    const answer = ours.find(({ status }) => status?.id === listed.id);
    const nodeName = answer?.node ?? node?.name ?? nodeNameOf(listed.name);
    const own = probes.filter((probe) =>
      probe.status
        ? probe.status.id === listed.id
        : probe.expectedId === listed.id || probe.node === nodeName,
    );
    for (const probe of own) used.add(probe);
    const lag = answer?.status && Math.max(0, furthest - answer.status.appliedIndex);
    const condition = conditionOf(listed, own, lag);
    return {
      id: listed.id,
      name: listed.name,
      node: nodeName,
      host: placement.hostOf(nodeName),
      witness: node?.witness ?? placement.knownWitnesses?.includes(nodeName) ?? false,
      learner: listed.learner,
      leader: listed.id === leaderId,
      condition,
      hasNode: placement.nodes && node !== undefined,
      problem: condition === 'unknown' ? own.find(({ problem }) => problem)?.problem : undefined,
      route: answer?.route,
      status: answer?.status,
      lag,
    };
  });
  members.sort((a, b) => labelOf(a).localeCompare(labelOf(b), 'en', { numeric: true }));

  const alarms = statuses.flatMap((status) => status.alarms);
  const label = (id: string): string =>
    labelOf(members.find((member) => member.id === id) ?? { id, node: '' });
  return {
    members,
    quorumProven: ours.some(({ readSucceeded }) => readSucceeded),
    alarms: [...new Map(alarms.map((alarm) => [`${alarm.memberId}/${alarm.alarm}`, alarm])).values()],
    disagreements: disagreementsAmong(probes, label),
    stoppedNodes: probes.flatMap(({ refused, node }) => (refused && node) || []),
    problems: probes.flatMap((probe) =>
      probe.problem && !used.has(probe) ? [`${probe.node ?? probe.route}: ${probe.problem}`] : [],
    ),
  };
}

export function labelOf({ node, id }: Pick<Member, 'id' | 'node'>): string {
  return node || id;
}

/** A node can have left an old member behind; the one that lives is the one that matters. */
export function memberOnNode(view: EtcdView, node: string): Member | undefined {
  const candidates = view.members.filter((member) => member.node === node);
  return (
    candidates.find(({ status }) => status) ?? candidates.find(({ hasNode }) => hasNode) ?? candidates[0]
  );
}
