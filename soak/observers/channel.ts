import type { Discord } from '../../lab/discord/discord.ts';
import type { Button } from '../../lab/discord/limits.ts';
import type { Message } from '../../lab/discord/messages.ts';
import { pause } from '../../src/common/time.ts';
import type { Timeline } from '../timeline.ts';

const CARD = /^-# run (\w+) · /m;
const STOP = /^(?:<@\d+> )?([A-Z][a-z ]+) · run \w+$/m;
const LOOK_EVERY_MS = 200;

export const answersRun = (customId: string): boolean => /^\w+:\d+:/.test(customId);

/** Those that answer or steer a run. A next step or Details is no part of a question. */
export function buttonsOn({ components }: Message): Button[] {
  return components
    .flatMap((row) => row.components)
    .filter(({ disabled, custom_id }) => !disabled && answersRun(custom_id));
}

const stateIn = ({ content }: Message): string | undefined =>
  STOP.exec(content)?.[1]?.toLowerCase().replace(' ', '-');

/** A changing run, as people see it in Discord. */
export class RunView {
  readonly thread: Message[] = [];
  hasEnded = false;

  constructor(
    readonly id: string,
    public card: Message,
  ) {}

  get questions(): Message[] {
    return this.thread.filter((message) => buttonsOn(message).length > 0 && !stateIn(message));
  }

  get needsAttention(): boolean {
    const last = this.thread.at(-1);
    return last !== undefined && stateIn(last) === 'needs-attention';
  }

  get isPaused(): boolean {
    return buttonsOn(this.card).some(({ label }) => label === 'Resume');
  }
}

/** Reads the channel and its threads, and records each run's standing whenever it shows something new. */
export class Channel {
  readonly runs = new Map<string, RunView>();
  readonly #byThread = new Map<string, RunView>();
  readonly #shown = new Map<string, string>();
  #read: number;

  constructor(
    private readonly discord: Discord,
    private readonly timeline: Timeline,
  ) {
    this.#read = discord.messages.all.length;
  }

  get openRuns(): RunView[] {
    return [...this.runs.values()].filter(({ hasEnded }) => !hasEnded);
  }

  runOf({ id, channel_id }: Message): RunView | undefined {
    return this.#byThread.get(channel_id) ?? this.#byThread.get(id);
  }

  async run(signal: AbortSignal): Promise<void> {
    for (; !signal.aborted; await pause(LOOK_EVERY_MS, signal)) {
      const fresh = this.discord.messages.all.slice(this.#read);
      this.#read += fresh.length;
      for (const message of fresh.filter(({ interaction_metadata }) => !interaction_metadata))
        this.#file(message);
      for (const run of this.openRuns) this.#noteStanding(run);
    }
  }

  #file(message: Message): void {
    const id = CARD.exec(message.content)?.[1];
    if (id) {
      const run = this.runs.get(id) ?? new RunView(id, message);
      run.card = message;
      this.runs.set(id, run);
      this.#byThread.set(message.id, run);
      return;
    }
    const [run, state] = [this.runOf(message), stateIn(message)];
    run?.thread.push(message);
    if (!run || !state) return;
    run.hasEnded = state !== 'needs-attention';
    this.timeline.record({ type: 'run-stopped', run: run.id, state });
  }

  #noteStanding(run: RunView): void {
    const standing = {
      waitsForPerson: run.questions.length > 0 || run.needsAttention || run.isPaused,
      behind: /Queued behind .*run (\w+),/.exec(run.card.content)?.[1],
    };
    // A clock that ticks on the card is no progress.
    const shown = JSON.stringify([
      standing,
      run.thread.length,
      run.card.content.replace(/ ?\d+(ms|[smh])\b/g, ''),
    ]);
    if (shown === this.#shown.get(run.id)) return;
    this.#shown.set(run.id, shown);
    this.timeline.record({ type: 'run', run: run.id, ...standing });
  }
}
