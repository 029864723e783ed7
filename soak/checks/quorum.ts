import { formatDuration } from '../../src/common/format.ts';
import { SECOND } from '../../src/common/time.ts';
import { type EventOf, only, type SoakEvent } from '../events.ts';
import { type Consent, standsAt, typedConfirmations } from './consent.ts';
import { type Judgement, UNSEEN_MS } from './judgement.ts';

/** How long a stop waits to be judged for a newer list of members, which takes a quorum. */
const LIST_WITHIN_MS = 10 * SECOND;
/** Three of etcd's longest elections. */
const LONGEST_OUTAGE_MS = 30 * SECOND;

interface Members {
  voters: string[];
  running: Set<string>;
  frozenAt: Map<string, number>;
}

const isMajority = (voters: string[], isUp: (node: string) => boolean): boolean =>
  voters.filter(isUp).length > voters.length / 2;

/** `later` is the next list of voters. The last one may be from before a change of members, so both must agree. */
function judgeStop(
  { at, node }: EventOf<'etcd-exited'>,
  { voters, running, frozenAt }: Members,
  later: string[],
  downtime: Consent | undefined,
): Judgement {
  const isUp = (other: string): boolean => running.has(other) && !frozenAt.has(other);
  const remains = (other: string): boolean => other !== node && isUp(other);
  const seemedUp = (other: string): boolean =>
    other !== node && running.has(other) && at - (frozenAt.get(other) ?? at) < UNSEEN_MS;
  if (!isMajority(voters, isUp) || [voters, later].some((list) => isMajority(list, remains)))
    return { at, verdict: 'held', text: `The stop of ${node} cost no quorum.` };

  const away = voters
    .filter((other) => other !== node && !isUp(other))
    .map((other) => {
      const frozen = frozenAt.get(other);
      return ` ${other} ${frozen === undefined ? 'was down' : `had been frozen for ${formatDuration(at - frozen)}`}.`;
    });
  const text = `Slipway stopped ${node}, which left ${voters.filter(remains).length} of ${voters.length} voters.${away.join('')}`;
  if (isMajority(voters, seemedUp)) return { at, verdict: 'excused', text };
  if (voters.length <= 2 && downtime)
    return { at, verdict: 'excused', text: `${text} ${downtime.user} had confirmed the downtime.` };
  return { at, verdict: 'violated', text };
}

function downtimeAt(confirmations: Consent[], from: number, to = from): Consent | undefined {
  return confirmations.find((consent) => /downtime/i.test(consent.question) && standsAt(consent, from, to));
}

/** A lab's member restarts within a second, which a probe would miss, so each stop is judged by who was running. */
function judgeStops(events: readonly SoakEvent[], now: number, confirmations: Consent[]): Judgement[] {
  const members: Members = { voters: [], running: new Set(), frozenAt: new Map() };
  const lists = only(events, 'quorum');
  const judgements: Judgement[] = [];
  for (const event of events) {
    if (event.type === 'quorum') members.voters = event.voters;
    if (event.type === 'etcd-started') members.running.add(event.node);
    if (event.type === 'member-frozen') members.frozenAt.set(event.node, event.at);
    if (event.type === 'member-thawed') members.frozenAt.delete(event.node);
    if (event.type !== 'etcd-exited') continue;
    const next = lists.find(({ since }) => since >= event.at);
    const later = next && next.at - event.at <= LIST_WITHIN_MS ? next.voters : undefined;
    if (event.wasStopped && (later || now - event.at > LIST_WITHIN_MS))
      judgements.push(
        judgeStop(event, members, later ?? members.voters, downtimeAt(confirmations, event.at)),
      );
    members.running.delete(event.node);
    members.frozenAt.delete(event.node);
  }
  return judgements;
}

/** Whatever the cause, etcd must answer again soon after the last frozen member is let go. */
function judgeOutages(events: readonly SoakEvent[], confirmations: Consent[]): Judgement[] {
  const judgements: Judgement[] = [];
  const frozen = new Set<string>();
  let voters = 0;
  let thawedAt = 0;
  let outage: { since: number; isJudged?: boolean } | undefined;
  for (const event of events) {
    if (event.type === 'member-frozen') frozen.add(event.node);
    if ((event.type === 'member-thawed' || event.type === 'etcd-exited') && frozen.delete(event.node))
      thawedAt = event.at;
    if (event.type === 'quorum') [voters, outage] = [event.voters.length, undefined];
    if (event.type !== 'no-quorum') continue;
    outage ??= { since: event.since };
    const lastedMs = event.since - Math.max(outage.since, thawedAt);
    if (outage.isJudged || frozen.size > 0 || lastedMs < LONGEST_OUTAGE_MS) continue;
    outage.isJudged = true;
    judgements.push({
      at: event.at,
      verdict: voters <= 2 && downtimeAt(confirmations, outage.since, event.at) ? 'excused' : 'violated',
      text: `etcd has answered no read for ${formatDuration(lastedMs)}, with no member frozen.`,
    });
  }
  return judgements;
}

/** Slipway never costs the cluster its quorum. Nobody else in a soak stops a machine. */
export function judgeQuorum(events: readonly SoakEvent[], now: number): Judgement[] {
  const confirmations = typedConfirmations(events);
  return [...judgeStops(events, now, confirmations), ...judgeOutages(events, confirmations)];
}
