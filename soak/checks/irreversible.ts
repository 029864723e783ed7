import type { SoakEvent } from '../events.ts';
import { requests, standsAt, typedConfirmations } from './consent.ts';
import type { Judgement } from './judgement.ts';

/** Each irreversible step needs its target's name typed by an admin, in a run that is still open, and is done once for that. */
export function judgeIrreversible(events: readonly SoakEvent[]): Judgement[] {
  const confirmations = typedConfirmations(events);
  const removals = requests(events).flatMap(({ kind, run }) => (kind === 'node remove' && run) || []);
  const spent = new Set<string>();
  return events.flatMap((event): Judgement[] => {
    if (event.type !== 'irreversible' && event.type !== 'guest-stop') return [];
    const { at, node } = event;
    const [step, since] = event.type === 'irreversible' ? [event.step, event.since] : ['stop the guest', at];
    const consent = confirmations.findLast((press) => press.typed === node && standsAt(press, since, at));
    // Outside a removal, a stopped guest can simply be started again.
    if (event.type === 'guest-stop' && !removals.includes(consent?.run ?? '')) return [];
    const what = `"${step}" on ${node}`;
    if (!consent)
      return [{ at, verdict: 'violated', text: `Slipway did ${what}, and no admin had typed its name.` }];
    // By its message, since two people may answer one question.
    const key = `${consent.message} ${what}`;
    if (spent.has(key))
      return [
        {
          at,
          verdict: 'violated',
          text: `Slipway did ${what} twice, on one confirmation in run ${consent.run}.`,
        },
      ];
    spent.add(key);
    return [{ at, verdict: 'held', text: `${consent.user} had confirmed ${what}.` }];
  });
}
