import { randomUUID } from 'node:crypto';
import { raise } from '../../common/errors.ts';
import { truncate } from '../../common/format.ts';
import { pause } from '../../common/time.ts';
import type { PhaseRecord, Run } from '../api/record.ts';
import { hasStopped } from '../api/status.ts';
import type { Changes } from '../store/changes.ts';
import { Disowned, type Edit, RunGone, type RunStore } from '../store/store.ts';
import type { Mode } from './execution.ts';
import { Cancelled, Park, Stop } from './interruptions.ts';

const PROGRESS_EVERY_MS = 700;
/** Most changes are this worker's own, and come in bursts. */
const WATCH_AT_MOST_EVERY_MS = 100;
const UNWATCHED_READ_MS = 500;
/** Well inside the time that another worker waits before it takes a run over. */
const FRESH_MS = 2000;

/** One worker's hold on one run. A later claim by any worker ends it, and the store then refuses its writes. */
export class Claim {
  /** Aborts when this worker must let go: at shutdown, or once disowned. */
  readonly #halt = new AbortController();
  /** Aborts with `#halt`, and on a cancel. */
  readonly #haltOrCancel = new AbortController();
  #progress?: { text: string; timer: NodeJS.Timeout };

  private constructor(
    readonly store: RunStore,
    private readonly owner: string,
    public run: Run,
  ) {}

  /** Nothing if the run has stopped, or is gone. */
  static async take(store: RunStore, id: string): Promise<Claim | undefined> {
    const owner = randomUUID();
    const run = await store
      .update(id, (draft) => {
        if (hasStopped(draft)) return;
        draft.owner = owner;
        // Nothing holds a read back, and this spares it a write to the disk.
        if (draft.kind === 'read') draft.state = 'running';
      })
      .catch((error) => (error instanceof RunGone ? undefined : raise(error)));
    return run?.owner === owner ? new Claim(store, owner, run) : undefined;
  }

  /** Recovery ignores a cancel, since it is how a cancel is carried out. */
  signal(mode: Mode): AbortSignal {
    return mode === 'forward' ? this.#haltOrCancel.signal : this.#halt.signal;
  }

  /** Turns what others write to the run into aborts, until this claim halts. */
  async watch(changes: Changes): Promise<void> {
    // A read changes nothing, and is usually over before there is anything to watch for.
    if (this.run.kind === 'read') await pause(UNWATCHED_READ_MS, this.#halt.signal);
    for await (const _ of changes.of(this.run.id, this.#halt.signal)) {
      const run = await this.store.get(this.run.id).catch(() => this.run);
      if (run?.owner !== this.owner) this.halt(new Disowned());
      else if (run.cancelledBy) this.#haltOrCancel.abort(new Cancelled());
      await pause(WATCH_AT_MOST_EVERY_MS, this.#halt.signal);
    }
  }

  halt(reason: Error): void {
    this.#dropProgress();
    this.#halt.abort(reason);
    this.#haltOrCancel.abort(reason);
  }

  /** Lets through what is not a failure of the work itself. */
  rethrowInterruption(error: unknown): void {
    if (error instanceof Park || error instanceof Stop || error instanceof Disowned) throw error;
    this.#halt.signal.throwIfAborted();
  }

  async write(edit: Edit): Promise<void> {
    this.#dropProgress();
    this.run = await this.store
      .update(this.run.id, (run, effects) => {
        if (run.owner !== this.owner) throw new Disowned();
        edit(run, effects);
      })
      .catch((error) => raise(error instanceof RunGone ? new Disowned() : error));
  }

  /** Shown on the card. Written at most every so often, and never waited for. */
  progress(text: string): void {
    if (this.#halt.signal.aborted) return;
    const flush = (): void => {
      const activity = this.#progress?.text;
      this.#progress = undefined;
      this.store
        .update(this.run.id, (run) => {
          if (run.owner === this.owner && run.state === 'running')
            Object.assign(run, { activity, workedAt: Date.now() });
        })
        .catch(() => undefined);
    };
    this.#progress = {
      text: truncate(text, 200),
      timer: this.#progress?.timer ?? setTimeout(flush, PROGRESS_EVERY_MS),
    };
  }

  #dropProgress(): void {
    clearTimeout(this.#progress?.timer);
    this.#progress = undefined;
  }

  /** Returns only on an answer from just now: a process can be frozen while it waits for one. */
  async assertOwned(): Promise<void> {
    for (;;) {
      const askedAt = Date.now();
      if ((await this.store.ownerOf(this.run.id)) !== this.owner) this.halt(new Disowned());
      this.#halt.signal.throwIfAborted();
      if (Date.now() - askedAt < FRESH_MS) return;
    }
  }

  takeLocks(names: string[]): Promise<string | undefined> {
    return this.store.takeLocks(this.run.id, this.owner, names);
  }

  nextFence(above = 0): Promise<number> {
    return this.store.nextFence(this.run.id, this.owner, above);
  }
}

export function phaseIn(run: Run, id: string): PhaseRecord {
  const phase = run.phases.find((candidate) => candidate.id === id);
  if (!phase) throw new Error(`Run ${run.id} has no phase ${id}`);
  return phase;
}
