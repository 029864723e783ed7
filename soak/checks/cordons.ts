import { type EventOf, only, type SoakEvent } from '../events.ts';
import { answers, endsOf, requests } from './consent.ts';
import type { Judgement } from './judgement.ts';

/** The commands whose purpose is a node that stays cordoned. */
const CORDONING = ['node cordon', 'node drain', 'guest stop'];
/** Such as "Leave it cordoned", and not "Cancel and uncordon". */
const KEEPS_CORDON = /\bcordon/i;

/** Why a person owns the cordon that this run has left, if one does. */
function handOverOf(
  events: readonly SoakEvent[],
  node: string,
  end: EventOf<'run-stopped'>,
): string | undefined {
  const { run, state } = end;
  const all = requests(events);
  const own = all.filter((request) => request.run === run);
  const asked = (own.length > 0 ? own : all.filter((request) => !request.run)).find(
    ({ kind, target }) => CORDONING.includes(kind) && target === node,
  );
  if (asked && state === 'succeeded') return `${asked.user} asked for that`;
  const stopBefore = only(events, 'run-stopped').findLast((stop) => stop.run === run && stop.id < end.id);
  if (stopBefore && state === 'cancelled')
    return 'it needed attention, and someone chose to leave things as they are';
  const choice = answers(events).find(
    (press) =>
      press.run === run &&
      KEEPS_CORDON.test(press.label) &&
      !press.label.startsWith('Confirm') &&
      press.question.includes(node),
  );
  return choice && `${choice.user} chose "${choice.label}"`;
}

/** A cordon belongs to a run that is still open, or to a person who chose it. Nobody but Slipway cordons in a soak. */
export function judgeCordons(events: readonly SoakEvent[]): Judgement[] {
  const ends = endsOf(events);
  const judgements = new Map<string, Judgement>();
  for (const { at, since, nodes } of only(events, 'nodes')) {
    for (const { name, cordonedBy: run } of nodes.filter(({ isCordoned }) => isCordoned)) {
      const end = ends.get(run);
      const hasEnded = end !== undefined && end.at <= since;
      const key = `${name} ${run} ${hasEnded}`;
      if (judgements.has(key)) continue;
      if (!run)
        judgements.set(key, { at, verdict: 'violated', text: `${name} is cordoned, and names no run.` });
      else if (!hasEnded)
        judgements.set(key, { at, verdict: 'held', text: `Run ${run} has cordoned ${name}.` });
      else {
        const why = handOverOf(events, name, end);
        const text = `Run ${run} ended as ${end.state} and left ${name} cordoned: ${why ?? 'nobody chose that'}.`;
        judgements.set(key, { at, verdict: why ? 'held' : 'violated', text });
      }
    }
  }
  return [...judgements.values()];
}
