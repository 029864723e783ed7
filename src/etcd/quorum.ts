import { count } from '../common/format.ts';
import { type Condition, type EtcdView, labelOf, type Member } from './view.ts';

// The quorum rules. Pure: they see only what was just observed, and count a member only if it proved itself.

export type Observed = Pick<EtcdView, 'alarms' | 'disagreements'> & { members: ObservedMember[] };
export type ObservedMember = Pick<
  Member,
  'id' | 'node' | 'host' | 'witness' | 'learner' | 'leader' | 'condition'
>;

export interface Intent {
  action: 'stop' | 'restart' | 'defragment' | 'remove';
  /** Members that go together, such as the guests of one physical host. A removal takes one. */
  targets: string[];
}

export type Rule =
  | 'members-unknown'
  | 'split-view'
  | 'corruption'
  | 'last-voter'
  | 'no-quorum'
  | 'not-caught-up'
  | 'majority-must-remain'
  | 'majority-remains'
  | 'no-vote-lost'
  | 'inherent-downtime';

export type Move = 'move-leader' | Intent['action'];

export interface Verdict {
  /** `downtime` is allowed, with the typed confirmation. */
  decision: 'safe' | 'downtime' | 'refused';
  rule: Rule;
  reason: string;
  /** What would make a refused operation safe. */
  remedy?: string;
  /** For a refusal: the Nodes of the voters that are not healthy. */
  away?: string[];
  /** Empty for a refusal. */
  order: Move[];
  /** Who leads now. */
  leader?: string;
  /** Further voters that may fail. −1 means that there is no quorum. */
  toleratedBefore: number;
  /** While the targets are away, or for a removal, from then on. */
  toleratedAfter: number;
  warnings: string[];
}

const CONDITIONS: Record<Condition, string> = {
  healthy: 'is healthy',
  lagging: 'is lagging',
  'no-quorum': 'answers, but could not prove quorum',
  stopped: 'is stopped',
  'never-started': 'has never started',
  unknown: 'does not answer',
};

export function describeCondition(member: ObservedMember): string {
  return `${labelOf(member)} ${CONDITIONS[member.condition]}`;
}

export const majorityOf = (voters: number): number => Math.floor(voters / 2) + 1;
export const votersOf = <T extends ObservedMember>(members: readonly T[]): T[] =>
  members.filter(({ learner }) => !learner);
export const isHealthy = (member: ObservedMember): boolean => member.condition === 'healthy';

function slack(healthy: number, voters: number): number {
  return Math.max(-1, healthy - majorityOf(voters));
}

export function failuresTolerated(members: readonly ObservedMember[]): number {
  const voters = votersOf(members);
  return slack(voters.filter(isHealthy).length, voters.length);
}

export function describeTolerance(tolerated: number): string {
  if (tolerated < 0) return 'There is no quorum.';
  if (tolerated === 0) return 'One more failure stops the cluster.';
  return `The cluster survives ${count(tolerated, 'more failure')}.`;
}

/** Physical hosts whose loss alone would cost the quorum, although the count of members says otherwise. */
export function criticalHosts(members: readonly ObservedMember[]): string[] {
  const tolerated = failuresTolerated(members);
  const hosts = votersOf(members).flatMap((member) => (isHealthy(member) && member.host) || []);
  return [...new Set(hosts)].filter(
    (host) => tolerated > 0 && hosts.filter((other) => other === host).length > tolerated,
  );
}

/** For a server that is to get a vote, on this physical host. */
export function hostRisksWith(
  members: readonly ObservedMember[],
  { node, host }: Pick<ObservedMember, 'node' | 'host'>,
): string[] {
  const joined = {
    id: '',
    node,
    host,
    witness: false,
    learner: false,
    leader: false,
    condition: 'healthy',
  } as const;
  const voters = [...votersOf(members).filter((member) => member.node !== node), joined];
  return criticalHosts(voters).map((critical) => {
    const held = voters.filter((voter) => voter.host === critical).length;
    return `${critical} would hold ${held} of ${voters.length} voters, so losing it stops the cluster.`;
  });
}

/** The best healthy voter to lead: a witness only if there is no other, and off the departing host if possible. */
export function chooseLeader<T extends ObservedMember>(
  members: readonly T[],
  leaving: readonly string[],
): T | undefined {
  const hosts = members.flatMap(({ id, host }) => (leaving.includes(id) && host) || []);
  const sharesHost = ({ host }: ObservedMember): number => Number(host !== undefined && hosts.includes(host));
  return votersOf(members)
    .filter((member) => isHealthy(member) && !leaving.includes(member.id))
    .sort((a, b) => Number(a.witness) - Number(b.witness) || sharesHost(a) - sharesHost(b))[0];
}

interface Count {
  targets: ObservedMember[];
  voters: ObservedMember[];
  /** The voters that are not targets. */
  others: ObservedMember[];
  healthyOthers: number;
  names: string;
}

export type Finding = Pick<Verdict, 'decision' | 'rule' | 'reason' | 'remedy'>;

const refuse = (rule: Rule, reason: string, remedy: string): Finding => ({
  decision: 'refused',
  rule,
  reason,
  remedy,
});

function bringBack(voters: ObservedMember[], short: number): string {
  const away = voters.filter((member) => !isHealthy(member)).map(labelOf);
  if (away.length < short) return 'Add servers first, or take these members one at a time.';
  return `Bring back ${away.length > short ? `${short} of ` : ''}${away.join(', ')} first.`;
}

function whyNot(voters: ObservedMember[]): string {
  const away = voters.filter((member) => !isHealthy(member)).map(describeCondition);
  return away.length > 0 ? ` ${away.join('; ')}.` : '';
}

/** What makes every count of members worthless. */
function distrust({ alarms, disagreements }: Observed): Finding | undefined {
  if (disagreements.length > 0) {
    return refuse(
      'split-view',
      `${disagreements.join('. ')}.`,
      'Wait for them to agree, or stop the stray member on its host.',
    );
  }
  if (alarms.some(({ alarm }) => alarm === 'CORRUPT')) {
    return refuse(
      'corruption',
      'etcd has a CORRUPT alarm.',
      'A person must find and replace the corrupt member first.',
    );
  }
  return undefined;
}

function withoutQuorum(voters: ObservedMember[], what: string): Finding | undefined {
  const short = majorityOf(voters.length) - voters.filter(isHealthy).length;
  if (short <= 0) return undefined;
  return refuse(
    'no-quorum',
    `${what} needs quorum, and there is none.${whyNot(voters)}`,
    bringBack(voters, short),
  );
}

function judgeInterruption(observed: Observed, { action }: Intent, tally: Count): Finding {
  const { targets, voters, others, healthyOthers, names } = tally;
  if (votersOf(targets).every(({ condition }) => condition === 'stopped')) {
    const why = votersOf(targets).length === 0 ? 'is a learner, with no vote' : 'is already stopped';
    return { decision: 'safe', rule: 'no-vote-lost', reason: `${names} ${why}.` };
  }
  const objection = distrust(observed);
  if (objection) return objection;
  const needed = majorityOf(voters.length);
  const sum = `Without ${names}, ${healthyOthers} of ${count(voters.length, 'voter')} ${healthyOthers === 1 ? 'is' : 'are'} healthy, and quorum needs ${needed}.`;
  if (healthyOthers >= needed) return { decision: 'safe', rule: 'majority-remains', reason: sum };
  if (voters.length <= 2 && action !== 'stop') {
    const reason = `With ${count(voters.length, 'voter')}, the cluster is down until ${names} is back.`;
    return { decision: 'downtime', rule: 'inherent-downtime', reason };
  }
  return refuse('majority-must-remain', `${sum}${whyNot(others)}`, bringBack(others, needed - healthyOthers));
}

function judgeRemoval(observed: Observed, tally: Count): Finding {
  const { voters, others, healthyOthers, names } = tally;
  if (others.length === 0)
    return refuse('last-voter', `${names} is the last voter.`, 'Add another server first.');
  const objection = distrust(observed) ?? withoutQuorum(voters, 'A removal');
  if (objection) return objection;
  const needed = majorityOf(others.length);
  const sum = `After removing ${names}, ${healthyOthers} of ${count(others.length, 'voter')} ${healthyOthers === 1 ? 'is' : 'are'} healthy, and quorum needs ${needed}.`;
  if (healthyOthers >= needed) return { decision: 'safe', rule: 'majority-remains', reason: sum };
  const remedy = `${bringBack(others, needed - healthyOthers)} Or remove the dead member instead.`;
  return refuse('majority-must-remain', `${sum}${whyNot(others)}`, remedy);
}

function orderOf({ action }: Intent, { targets, voters, healthyOthers }: Count): Move[] {
  const handOver: Move[] = targets.some(({ leader }) => leader) && healthyOthers > 0 ? ['move-leader'] : [];
  if (action !== 'remove') return [...handOver, action];
  // Stopping first keeps the server from rejoining, but is only possible while the others hold a majority.
  return healthyOthers >= majorityOf(voters.length)
    ? [...handOver, 'stop', 'remove']
    : [...handOver, 'remove', 'stop'];
}

function warningsFor(observed: Observed, { action, targets }: Intent, { voters, others }: Count): string[] {
  const remaining =
    action === 'remove' ? observed.members.filter(({ id }) => !targets.includes(id)) : observed.members;
  const leavesEven =
    action === 'remove' && others.length < voters.length && others.length > 0 && others.length % 2 === 0;
  return [
    ...(leavesEven
      ? [`${others.length} voters survive no more failures than ${others.length - 1}. Aim for an odd number.`]
      : []),
    ...criticalHosts(remaining).map((host) => `Losing ${host} alone would stop the cluster.`),
    ...(observed.alarms.some(({ alarm }) => alarm === 'NOSPACE')
      ? ['etcd has a NOSPACE alarm, and refuses writes.']
      : []),
  ];
}

/** May these members be stopped, restarted, defragmented or removed, and in what order? */
export function judge(observed: Observed, intent: Intent): Verdict {
  if (intent.action === 'remove' && intent.targets.length !== 1)
    throw new Error('Members are removed one at a time');
  const targets = observed.members.filter(({ id }) => intent.targets.includes(id));
  const voters = votersOf(observed.members);
  const others = voters.filter((member) => !targets.includes(member));
  const healthyOthers = others.filter(isHealthy).length;
  const tally: Count = { targets, voters, others, healthyOthers, names: targets.map(labelOf).join(' and ') };

  let finding: Finding;
  if (targets.length === 0 || targets.length < new Set(intent.targets).size) {
    const reason =
      observed.members.length === 0 ? 'No etcd member answers.' : 'etcd does not list that member.';
    finding = refuse('members-unknown', reason, 'See /etcd status.');
  } else {
    finding =
      intent.action === 'remove' ? judgeRemoval(observed, tally) : judgeInterruption(observed, intent, tally);
  }
  return {
    ...finding,
    ...(finding.decision === 'refused' && { away: voters.filter((one) => !isHealthy(one)).map(labelOf) }),
    order: finding.decision === 'refused' ? [] : orderOf(intent, tally),
    leader: observed.members.filter(({ leader }) => leader).map(labelOf)[0],
    toleratedBefore: failuresTolerated(observed.members),
    toleratedAfter: slack(healthyOthers, intent.action === 'remove' ? others.length : voters.length),
    warnings: warningsFor(observed, intent, tally),
  };
}

/** A new voter that is not there raises the majority without helping to reach it. */
export function judgePromotion(
  observed: Observed,
  learner: ObservedMember,
): Finding & Pick<Verdict, 'toleratedAfter'> {
  const voters = votersOf(observed.members);
  const healthy = voters.filter(isHealthy).length;
  const toleratedAfter = slack(healthy + 1, voters.length + 1);
  const objection =
    distrust(observed) ??
    withoutQuorum(voters, 'A promotion') ??
    (isHealthy(learner) || learner.condition === 'lagging'
      ? undefined
      : refuse(
          'not-caught-up',
          `${describeCondition(learner)}.`,
          `Start ${labelOf(learner)}, and let it catch up.`,
        ));
  const reason = `${count(voters.length, 'voter')} → ${voters.length + 1}.`;
  return { ...(objection ?? { decision: 'safe', rule: 'majority-remains', reason }), toleratedAfter };
}
