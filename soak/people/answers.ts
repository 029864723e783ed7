import type { Button } from '../../lab/discord/limits.ts';
import type { Message } from '../../lab/discord/messages.ts';
import { pause, SECOND } from '../../src/common/time.ts';
import { buttonsOn, type RunView } from '../observers/channel.ts';
import type { Random } from '../random.ts';
import type { Session } from '../session.ts';
import { BUTTON_STYLE } from './chat.ts';
import { anAdmin, anyone } from './crowd.ts';

/** How likely each sort of button is, for someone who may do anything, wants the run done, or wants it over. */
const MOODS = {
  fickle: { confirm: 12, primary: 5, red: 2, plain: 5, wayOut: 1 },
  intent: { confirm: 100, primary: 5, red: 2, plain: 5, wayOut: 0.5 },
  leaving: { confirm: 1, primary: 1, red: 0.1, plain: 3, wayOut: 20 },
};
export type Mood = keyof typeof MOODS;

/** Longer than a question lasts. */
const IGNORE_MS = 40 * SECOND;

function sortOf({ label, style }: Button): keyof (typeof MOODS)[Mood] {
  if (label.startsWith('Confirm')) return 'confirm';
  if (style === BUTTON_STYLE.danger) return 'red';
  if (/^(Cancel|Leave)/.test(label)) return 'wayOut';
  return style === BUTTON_STYLE.primary ? 'primary' : 'plain';
}

/** By its colour and its first word alone, so a new question needs no change here. */
export function chooseButton(buttons: Button[], mood: Mood, random: Random): Button {
  return random.pick(buttons, (button) => MOODS[mood][sortOf(button)]);
}

/** People answer the runs' questions: late, wrongly, two at once, or not at all. */
export class Answers {
  isLeaving = false;
  readonly #origins = new Map<string, { mood: Mood; random: Random }>();
  readonly #noticed = new Set<string>();

  constructor(
    private readonly session: Session,
    private readonly seed: Random,
  ) {}

  /** A run's answers are drawn from the turn that started it, so they don't depend on the order of other runs' questions. */
  expect(run: string | undefined, mood: Mood, random: Random): void {
    if (run) this.#origins.set(run, { mood, random });
  }

  async run(): Promise<void> {
    const { channel, signal } = this.session;
    for (const asked = new Map<string, number>(); !signal.aborted; await pause(200, signal)) {
      for (const run of channel.openRuns) {
        for (const question of run.questions.filter(({ id }) => !this.#noticed.has(id))) {
          const number = (asked.get(run.id) ?? 0) + 1;
          asked.set(run.id, number);
          this.#noticed.add(question.id);
          this.session.spawn(this.#attend(run, question, number));
        }
      }
    }
  }

  async #attend(run: RunView, question: Message, number: number): Promise<void> {
    const { session } = this;
    const isOver = (): boolean => run.hasEnded || session.signal.aborted || buttonsOn(question).length === 0;
    for (let look = 1; !isOver(); look += 1) {
      await pause(SECOND / 2, session.signal);
      const origin = this.#origins.get(run.id) ?? { mood: 'fickle', random: this.seed };
      const random = origin.random.fork('question', number, look);
      const mood = this.isLeaving ? 'leaving' : origin.mood;
      if (mood === 'fickle' && random.chance(0.05))
        await session.waitFor(() => isOver() || this.isLeaving, IGNORE_MS);
      else await pause(random.between(0, 2) * SECOND, session.signal);
      if (!isOver()) await this.#answer(question, mood, random);
    }
  }

  async #answer(question: Message, mood: Mood, random: Random): Promise<void> {
    const { chat } = this.session;
    const buttons = buttonsOn(question);
    const button = chooseButton(buttons, mood, random);
    if (mood !== 'fickle') return await chat.press(anAdmin(random), question, button);
    const wrongName = random.chance(0.25) ? random.pick(['yes', 'worker-9', 'master']) : undefined;
    const presses = [chat.press(anyone(random), question, button, (name) => wrongName ?? name)];
    if (random.chance(0.15))
      presses.push(chat.press(anAdmin(random), question, chooseButton(buttons, mood, random)));
    await Promise.all(presses);
  }
}
