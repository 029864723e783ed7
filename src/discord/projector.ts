import { DiscordAPIError } from 'discord.js';
import type { Log } from '../common/log.ts';
import { MINUTE, pause, SECOND, withTimeLimit } from '../common/time.ts';
import { hasEnded, isQuiet, waitOf } from '../runs/api/status.ts';
import type { RunSystem } from '../runs/run-system.ts';
import { Drawing, type DrawingParts } from './drawing.ts';
import { NoticeSender } from './notices.ts';
import { type View, viewSchema } from './view.ts';

/**
 * Discord allows five edits in five seconds in a channel. Progress takes four at most, which leaves one for an
 * answered question. What happens meanwhile goes into one edit.
 */
const REST_BETWEEN_DRAWINGS_MS = 1.3 * SECOND;
const LONGEST_BACK_OFF_MS = 15 * SECOND;
/** A card's clocks go on while a step waits in silence. */
const TICK_EVERY_MS = 5 * SECOND;
const FORBIDDEN_BACK_OFF_MS = MINUTE;

/** Draws runs in Discord from what they have stored. No run ever waits for it. */
export class Projector {
  readonly #busy = new Set<string>();
  /** Runs whose clocks have moved on. */
  readonly #due = new Set<string>();
  readonly #notices: NoticeSender;
  #tickedAt = 0;

  constructor(
    private readonly parts: DrawingParts,
    private readonly runs: RunSystem,
    private readonly log: Log,
  ) {
    this.#notices = new NoticeSender(parts, runs.notices);
  }

  async runUntil(signal: AbortSignal): Promise<void> {
    for await (const _ of this.runs.client.changes.of(undefined, signal, 'undrawn')) {
      const undrawn = await this.runs.views.undrawn().catch(() => new Map());
      for (const id of undrawn.keys()) void this.#keepUp(id, signal, () => this.#drawIfChanged(id, signal));
      void this.#keepUp('notices', signal, () => this.#postNotice(signal));
      if (Date.now() - this.#tickedAt >= TICK_EVERY_MS) await this.#tick(signal).catch(() => undefined);
    }
  }

  async #tick(signal: AbortSignal): Promise<void> {
    this.#tickedAt = Date.now();
    for (const run of await this.runs.store.activeRuns()) {
      if (!run.channel || isQuiet(run) || waitOf(run)) continue;
      this.#due.add(run.id);
      void this.#keepUp(run.id, signal, () => this.#drawIfChanged(run.id, signal));
    }
  }

  /** Repeats `drawNext` until it finds nothing to do, backing off while Discord fails. */
  async #keepUp(id: string, signal: AbortSignal, drawNext: () => Promise<boolean>): Promise<void> {
    if (this.#busy.has(id)) return;
    this.#busy.add(id);
    for (let failures = 0; !signal.aborted; ) {
      try {
        if (!(await drawNext())) break;
        failures = 0;
      } catch (error) {
        if (signal.aborted) break;
        failures += 1;
        this.log.warn({ drawing: id, reason: String(error) }, 'Could not post to Discord');
        // Discord bans an address that keeps making requests that it refuses.
        const isRefused = error instanceof DiscordAPIError;
        await pause(
          isRefused ? FORBIDDEN_BACK_OFF_MS : Math.min(LONGEST_BACK_OFF_MS, failures * SECOND),
          signal,
        );
      }
    }
    this.#busy.delete(id);
  }

  async #postNotice(signal: AbortSignal): Promise<boolean> {
    if (!(await this.#notices.sendNext())) return false;
    await pause(REST_BETWEEN_DRAWINGS_MS, signal);
    return true;
  }

  async #drawIfChanged(id: string, signal: AbortSignal): Promise<boolean> {
    const revision = (await this.runs.views.undrawn()).get(id);
    if (!this.#due.delete(id) && revision === undefined) return false;
    const view = viewSchema.parse(await this.runs.views.load(id));
    if ((await this.#draw(id, view)) && revision !== undefined) await this.runs.views.markDrawn(id, revision);
    await withTimeLimit(REST_BETWEEN_DRAWINGS_MS, signal, (resting) => this.#untilUrgent(id, view, resting));
    return true;
  }

  /** A person is waiting for a question or an end, so those don't wait for the rest to be over. */
  async #untilUrgent(id: string, { cursor }: View, signal: AbortSignal): Promise<void> {
    for await (const _ of this.runs.client.changes.of(id, signal)) {
      const events = await this.runs.store.events(id, cursor);
      if (events.some(({ type }) => type === 'prompt' || type === 'stop')) return;
    }
  }

  /** False if there is more to draw later. */
  async #draw(id: string, view: View): Promise<boolean> {
    const { store, views } = this.runs;
    // Events first: the record must be at least as new, or an open prompt would be drawn as settled.
    const events = await store.events(id, view.cursor);
    const run = await store.get(id);
    if (!run?.channel) return true;
    try {
      return await new Drawing(this.parts, run, run.channel, view, () => views.save(id, view)).draw(events);
    } catch (error) {
      if (!(error instanceof DiscordAPIError && hasEnded(run))) throw error;
      this.log.error(
        { run: id, reason: error.message },
        'Discord refuses the end of a run, so it stays undrawn',
      );
      return true;
    }
  }
}
