import { pause, SECOND } from '../../src/common/time.ts';
import { answersRun, buttonsOn } from '../observers/channel.ts';
import type { Random } from '../random.ts';
import type { Session } from '../session.ts';
import { drawRead } from './commands.ts';
import { anyone } from './crowd.ts';

type Meddling = (session: Session, random: Random) => Promise<unknown>;

const read: Meddling = ({ chat }, random) => chat.send(anyone(random), drawRead(random));

const steerRun: Meddling = async ({ chat, channel }, random) => {
  const [user, verb] = [anyone(random), random.keyOf({ cancel: 3, pause: 2, resume: 2, stop: 1, show: 1 })];
  const runs = channel.openRuns;
  if (runs.length > 0) await chat.send(user, { kind: `runs ${verb}`, target: random.pick(runs).id });
};

const pressOnCard: Meddling = async ({ chat, channel }, random) => {
  const cards = channel.openRuns.map(({ card }) => card).filter((card) => buttonsOn(card).length > 0);
  if (cards.length === 0) return;
  const card = random.pick(cards);
  await chat.press(anyone(random), card, random.pick(buttonsOn(card)));
};

/** As on a phone that has not caught up. */
const pressStale: Meddling = async ({ chat, channel, lab }, random) => {
  const stale = [...channel.runs.values()]
    .slice(-5)
    .flatMap(({ thread }) => thread.filter((message) => buttonsOn(message).length === 0))
    .flatMap((message) =>
      (lab.discord.messages.buttonsEver.get(message.id) ?? [])
        .filter(({ custom_id }) => answersRun(custom_id))
        .map((button) => ({ message, button })),
    );
  if (stale.length === 0) return;
  const { message, button } = random.pick(stale);
  await chat.press(anyone(random), message, button);
};

/** People look at the cluster, and get in the way of each other's runs. */
export async function meddle(session: Session, seed: Random, signal: AbortSignal): Promise<void> {
  for (let turn = 1; ; turn += 1) {
    const random = seed.fork(turn);
    await pause(random.between(2, 8) * SECOND, signal);
    if (signal.aborted) return;
    session.spawn(random.pick([read, steerRun, pressOnCard, pressStale])(session, random));
  }
}
