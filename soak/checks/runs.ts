import { formatDuration } from '../../src/common/format.ts';
import { MINUTE } from '../../src/common/time.ts';
import type { SoakEvent, Standing } from '../events.ts';
import { freezes, isEnd } from './consent.ts';
import type { Judgement } from './judgement.ts';

/** Twice the longest time-out in the lab's config. */
const LONGEST_SILENCE_MS = 2 * MINUTE;

type Open = Map<string, Standing & { since: number }>;

/** A run that is queued counts on the one ahead, unless that leads back to itself. */
function isInQueue(open: Open, run: string): boolean {
  const passed = new Set<string>();
  for (
    let next = open.get(run)?.behind;
    next && open.has(next) && !passed.has(next);
    next = open.get(next)?.behind
  )
    passed.add(next);
  return passed.size > 0 && !passed.has(run);
}

/** Every run is moving, or waits for a person or for another run, and in the end can be brought to an end. */
export function judgeRuns(
  events: readonly SoakEvent[],
  now: number,
  silenceMs = LONGEST_SILENCE_MS,
): Judgement[] {
  const frozen = freezes(events);
  const open: Open = new Map();
  const judgements = new Map<string, Judgement>();
  const close = (run: string, judgement: Judgement): void => {
    judgements.set(run, judgements.get(run) ?? judgement);
  };
  const lookAt = (at: number): void => {
    for (const [run, standing] of open) {
      if (
        standing.waitsForPerson ||
        isInQueue(open, run) ||
        frozen.some(({ from, until }) => from <= at && at <= until)
      )
        standing.since = at;
      else if (at - standing.since > silenceMs) {
        const text = `Run ${run} has shown nothing new for ${formatDuration(at - standing.since)}, and waits for nobody.`;
        close(run, { at, verdict: 'violated', text });
      }
    }
  };

  const seen = new Set<string>();
  for (const event of events) {
    const { at } = event;
    lookAt(at);
    if (event.type === 'reply' && event.run && !seen.has(event.run))
      open.set(event.run, { waitsForPerson: false, since: at });
    if (event.type === 'run' && (open.has(event.run) || !seen.has(event.run)))
      open.set(event.run, { ...event, since: at });
    if ('run' in event && event.run && event.type !== 'press') seen.add(event.run);
    if (event.type === 'run-stopped' && isEnd(event)) {
      open.delete(event.run);
      close(event.run, { at, verdict: 'held', text: `Run ${event.run} ended as ${event.state}.` });
    }
    if (event.type === 'closing')
      for (const run of open.keys())
        close(run, { at, verdict: 'violated', text: `Nobody could bring run ${run} to an end.` });
  }
  lookAt(now);
  return [...judgements.values()];
}
