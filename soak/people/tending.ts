import { MINUTE, pause, SECOND } from '../../src/common/time.ts';
import { freezes } from '../checks/consent.ts';
import { buttonsOn, type RunView } from '../observers/channel.ts';
import type { Random } from '../random.ts';
import type { Session } from '../session.ts';
import type { Answers } from './answers.ts';
import { anAdmin } from './crowd.ts';

const ROUND_MS = 8 * SECOND;
const LONGEST_WIND_DOWN_MS = 5 * MINUTE;

const isFrozen = ({ timeline }: Session): boolean =>
  freezes(timeline.events).some(({ until }) => until > timeline.now);

async function makeRound(
  session: Session,
  random: Random,
  verbFor: (run: RunView) => string | undefined,
): Promise<void> {
  const { chat, channel } = session;
  if (isFrozen(session)) await chat.send(anAdmin(random), { kind: 'unfreeze' });
  for (const run of channel.openRuns) {
    const verb = verbFor(run);
    if (verb) await chat.send(anAdmin(random), { kind: `runs ${verb}`, target: run.id });
  }
}

/** An admin comes by now and then, lifts a freeze, and deals with runs that are paused or need attention. */
export async function tendRuns(session: Session, seed: Random, signal: AbortSignal): Promise<void> {
  for (let turn = 1; ; turn += 1) {
    const random = seed.fork(turn);
    await pause(ROUND_MS, signal);
    if (signal.aborted) return;
    await makeRound(session, random, ({ needsAttention, isPaused }) => {
      if (needsAttention) return random.keyOf({ resume: 3, cancel: 2, show: 1 });
      return isPaused ? random.keyOf({ resume: 3, stop: 1, show: 1 }) : undefined;
    });
  }
}

/** The admins bring every run to an end. One that is at work is left to finish, so that a lost one shows. */
export async function windDown(session: Session, answers: Answers, random: Random): Promise<void> {
  const { channel, timeline, signal } = session;
  const deadline = timeline.now + LONGEST_WIND_DOWN_MS;
  const isOver = (): boolean =>
    channel.openRuns.length === 0 &&
    timeline.events.every((event) => event.type !== 'reply' || !event.run || channel.runs.has(event.run));
  answers.isLeaving = true;
  do {
    await makeRound(session, random, ({ needsAttention, card }) => {
      if (needsAttention) return 'cancel';
      return buttonsOn(card).some(({ label }) => label === 'Stop') ? 'stop' : undefined;
    });
    await session.waitFor(isOver, ROUND_MS / 2);
  } while (!isOver() && timeline.now < deadline && !signal.aborted);
  timeline.record({ type: 'closing' });
}
