import { type EventOf, only, type SoakEvent } from '../events.ts';

// What people asked for and agreed to, by the soak's own record of what they did.

/** A press, which stands until its run ends. */
export type Consent = EventOf<'press'> & { until: number };

const ADMINS = ['admin', 'admin2'];

export const isEnd = ({ state }: EventOf<'run-stopped'>): boolean => state !== 'needs-attention';

export function endsOf(events: readonly SoakEvent[]): Map<string | undefined, EventOf<'run-stopped'>> {
  return new Map(
    only(events, 'run-stopped')
      .filter(isEnd)
      .map((end) => [end.run, end]),
  );
}

/** Presses of a button that was on show, and that the bot did not turn down. */
export function answers(events: readonly SoakEvent[]): Consent[] {
  const ends = endsOf(events);
  const turnedDown = new Set(only(events, 'turned-down').map(({ press }) => press));
  return only(events, 'press')
    .filter(({ id, isStale, run }) => run && !isStale && !turnedDown.has(id))
    .map((press) => ({ ...press, until: ends.get(press.run)?.at ?? Number.POSITIVE_INFINITY }));
}

export function typedConfirmations(events: readonly SoakEvent[]): Consent[] {
  return answers(events).filter(({ user, typed }) => typed !== undefined && ADMINS.includes(user));
}

/** A red button that confirms nothing goes past a guard. */
export function overrides(events: readonly SoakEvent[]): Consent[] {
  return answers(events).filter(({ isRed, label }) => isRed && !label.startsWith('Confirm'));
}

export function standsAt({ at, until }: Consent, from: number, to = from): boolean {
  return at <= to && from <= until;
}

export type Request = EventOf<'command'> & { run?: string };

/** The commands that started a run, and those that may have, since the bot never answered. */
export function requests(events: readonly SoakEvent[]): Request[] {
  const replies = new Map(only(events, 'reply').map((reply) => [reply.command, reply]));
  return only(events, 'command').flatMap((command) => {
    const reply = replies.get(command.id);
    return reply && !reply.run ? [] : [{ ...command, run: reply?.run }];
  });
}

/** From each /freeze to the success of an /unfreeze that was typed after it. */
export function freezes(events: readonly SoakEvent[]): { from: number; until: number }[] {
  const [all, ends] = [requests(events), endsOf(events)];
  const lifts = all.filter(({ kind, run }) => kind === 'unfreeze' && ends.get(run)?.state === 'succeeded');
  return all
    .filter(({ kind }) => kind === 'freeze')
    .map(({ at }) => ({
      from: at,
      until: ends.get(lifts.find((lift) => lift.at > at)?.run)?.at ?? Number.POSITIVE_INFINITY,
    }));
}
