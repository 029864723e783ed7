import { z } from 'zod';
import { type Journal, positionSchema, type StoredEntry } from './journal.ts';
import { StateFile, type StateFolder, UnreadableState } from './state-file.ts';

/** The outcome of a run that Redis no longer has. */
export const LOST = 'lost';

const indexedRun = z.object({
  id: z.string(),
  /** The times of its first and its latest entry. */
  firstAt: z.string(),
  lastAt: z.string(),
  /** The highest that its record in Redis is known to have reached. Absent until a worker has written to it. */
  revision: z.number().optional(),
  /** Absent until it has ended. */
  outcome: z.string().optional(),
});
export type IndexedRun = z.output<typeof indexedRun>;

const checkpointSchema = z.object({ position: positionSchema, runs: z.array(indexedRun) });
type Checkpoint = z.output<typeof checkpointSchema>;

/** Of the lost runs, and as many of those that ended in other ways. */
const ENDED_REMEMBERED = 200;
const CHECKPOINT_EVERY_ENTRIES = 1000;
const MOST_PROBLEMS = 20;

const changeRequest = z.object({ kind: z.literal('change') });

/** Earlier releases did not note a request's kind. */
function showsAChange({ type, details }: StoredEntry): boolean {
  if (type === 'request') return changeRequest.safeParse(details).success;
  return type === 'question' || type === 'approval' || type === 'intent';
}

/**
 * What the journal says of the changing runs: every open one, and the latest that ended. It reads each line once, and a
 * checkpoint spares the next process what has been read.
 */
export class RunIndex {
  readonly #checkpoint: StateFile<Checkpoint>;
  readonly #runs = new Map<string, IndexedRun>();
  #position?: Checkpoint['position'];
  #entriesSinceCheckpoint = 0;
  #reading: Promise<void> = Promise.resolve();
  readonly #problems = new Set<string>();

  constructor(
    folder: StateFolder,
    private readonly journal: Journal,
  ) {
    this.#checkpoint = new StateFile(folder, 'run-index', checkpointSchema);
  }

  get(id: string): IndexedRun | undefined {
    return this.#runs.get(id);
  }

  get open(): IndexedRun[] {
    return [...this.#runs.values()].filter(({ outcome }) => !outcome);
  }

  /** What could not be read since the last call, each in a sentence that names its file. */
  takeProblems(): string[] {
    const problems = [...this.#problems];
    this.#problems.clear();
    return problems;
  }

  /** Reads what any process has journalled since. It never fails. */
  catchUp(): Promise<void> {
    this.#reading = this.#reading.then(() => this.#read());
    return this.#reading;
  }

  async #read(): Promise<void> {
    this.#position ??= await this.#restore();
    const position = this.#position;
    const onDamage = (problem: string): void => {
      if (this.#problems.size < MOST_PROBLEMS) this.#problems.add(problem);
    };
    for await (const entry of this.journal.read({ position }, onDamage)) {
      this.#entriesSinceCheckpoint += 1;
      this.#note(entry);
    }
    if (this.#entriesSinceCheckpoint < CHECKPOINT_EVERY_ENTRIES) return;
    this.#entriesSinceCheckpoint = 0;
    // Without it the next start is only slower.
    await this.#checkpoint.write({ position, runs: [...this.#runs.values()] }).catch(() => undefined);
  }

  async #restore(): Promise<Checkpoint['position']> {
    const stored = await this.#checkpoint.inspect();
    if (!stored || stored instanceof UnreadableState) {
      if (stored) await this.#checkpoint.remove().catch(() => undefined);
      return { file: '', offset: 0, line: 0 };
    }
    for (const run of stored.runs) this.#runs.set(run.id, run);
    return stored.position;
  }

  #note(entry: StoredEntry): void {
    const { run: id, at, type, text, revision } = entry;
    if (!id || type === 'remote' || type === 'refusal') return;
    const known = this.#runs.get(id);
    if (!known && !showsAChange(entry)) return;
    // Two processes can journal their writes to one run in either order.
    if (revision !== undefined && revision < (known?.revision ?? 0)) return;
    const run: IndexedRun = { firstAt: at, ...known, id, lastAt: at, revision: revision ?? known?.revision };
    if (type === 'outcome' && text !== 'needs-attention') run.outcome = text;
    else if (run.revision !== known?.revision) run.outcome = undefined;
    // Set anew, so that the map is in the order of the latest entries.
    this.#runs.delete(id);
    this.#runs.set(id, run);
    if (run.outcome) this.#forgetOldest(run.outcome === LOST);
  }

  #forgetOldest(ofLost: boolean): void {
    const ended = [...this.#runs.values()].filter(({ outcome }) => outcome && (outcome === LOST) === ofLost);
    for (const { id } of ended.slice(0, -ENDED_REMEMBERED)) this.#runs.delete(id);
  }
}
