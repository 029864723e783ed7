import { SECOND } from '../common/time.ts';
import type { Journal } from '../state/journal.ts';
import { type IndexedRun, LOST, type RunIndex } from '../state/run-index.ts';
import { hasEnded, UnreadableRun } from './api/status.ts';
import type { RunStore } from './store/store.ts';

/** A request is journalled before its run is stored, and an outcome after. This is longer than either gap. */
const GAP_MS = 5 * SECOND;

/** Compares the journal with Redis. A run is lost if the journal shows no end to it, and Redis doesn't have it. */
export class LostRuns {
  /** While the disk is full, the journal doesn't show that these were closed. */
  readonly #closed = new Set<string>();

  constructor(
    private readonly index: RunIndex,
    private readonly store: RunStore,
    private readonly journal: Journal,
    private readonly keepMs: number,
  ) {}

  /** Those that have yet to be closed. */
  async find(): Promise<IndexedRun[]> {
    await this.index.catchUp();
    const lost: IndexedRun[] = [];
    for (const run of this.index.open)
      if (!this.#closed.has(run.id) && (await this.#isLost(run))) lost.push(run);
    return lost;
  }

  /** Ends it in the journal, with what people were told. */
  async close(id: string, cluster: string | undefined, report: string): Promise<void> {
    this.#closed.add(id);
    await this.journal.record({ type: 'outcome', run: id, cluster, text: LOST, details: report });
  }

  /** Whether or not it has been closed. */
  async includes(id: string): Promise<boolean> {
    await this.index.catchUp();
    const run = this.index.get(id);
    return run !== undefined && (run.outcome ? run.outcome === LOST : await this.#isLost(run));
  }

  /** The damage that the comparison has met in the journal since the last call. */
  takeJournalProblems(): string[] {
    return this.index.takeProblems();
  }

  async #isLost({ id, revision, lastAt }: IndexedRun): Promise<boolean> {
    const ageMs = Date.now() - Date.parse(lastAt);
    try {
      const run = await this.store.getCurrent(id);
      // With no revision it may not be stored yet, or be an earlier release's, and have expired.
      if (!run) return revision !== undefined || (ageMs > GAP_MS && ageMs < this.keepMs);
      if (hasEnded(run) && Date.now() - (run.endedAt ?? 0) > GAP_MS && !this.#closed.has(id)) {
        // Its worker died before the journal had this. Once the record expired, it would look lost.
        this.#closed.add(id);
        await this.journal.record({ type: 'outcome', run: id, cluster: run.cluster, text: run.state });
      }
      return false;
    } catch (error) {
      if (error instanceof UnreadableRun) return false;
      throw error;
    }
  }
}
