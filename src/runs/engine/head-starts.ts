import type { Log } from '../../common/log.ts';

interface HeadStart {
  stop: AbortController;
  over: Promise<void>;
}

/** Work that a phase begins while its plan waits for an answer. It outlasts a park, but not its run or this worker. */
export class HeadStarts {
  readonly #byRun = new Map<string, HeadStart>();

  constructor(private readonly log: Log) {}

  /** Does nothing if the run has one under way. A failure is dropped: the step that needs the work tries it again. */
  begin(run: string, work: (signal: AbortSignal) => Promise<void>): void {
    if (this.#byRun.has(run)) return;
    const stop = new AbortController();
    const over = work(stop.signal)
      .catch((error) => this.log.debug({ err: error, run }, 'A head start is left to its step'))
      .finally(() => this.#byRun.delete(run));
    this.#byRun.set(run, { stop, over });
  }

  async end(run: string): Promise<void> {
    const started = this.#byRun.get(run);
    started?.stop.abort();
    await started?.over;
  }

  async endAll(): Promise<void> {
    await Promise.all([...this.#byRun.keys()].map((run) => this.end(run)));
  }
}
