import { randomUUID } from 'node:crypto';
import type { Redis } from 'ioredis';
import { raise, Unreachable, UsageError } from '../../common/errors.ts';
import { type Redact, redactDeep } from '../../common/redact.ts';
import { MINUTE } from '../../common/time.ts';
import type { Entry, Journal } from '../../state/journal.ts';
import type { Run, RunEvent, StoredEvent } from '../api/record.ts';
import { hasEnded, hasStopped, isQuiet, UnreadableRun } from '../api/status.ts';
import { decodeEvent, decodeRun } from './formats.ts';
import { FAIL_FAST_TIMEOUT_MS, PREFIX, type RetryMode, runScript } from './redis.ts';
import { COMMIT, FORGET, NEXT_FENCE, TAKE_LOCKS } from './scripts.ts';

/** Another worker has the run now. Whoever gets this must touch nothing more. */
export class Disowned extends Error {}

/** Its record has expired, or Redis has lost it. */
export class RunGone extends UsageError {}

/** What an edit does besides changing the record. All of it lands in one atomic write. */
export interface Effects {
  emit(event: RunEvent): void;
  releaseLocks(): void;
  /** Goes to the journal once the write has landed. */
  audit(entry: Entry): void;
}

/** Changes the record in place. It is run again on a fresh copy if someone else wrote first. */
export type Edit = (run: Run, effects: Effects) => void;

interface StoreSettings {
  retryMode: RetryMode;
  keepMs: number;
  mostOpenRuns: number;
  redact: Redact;
  journal: Journal;
  whyUnrecordable(): Promise<string | undefined>;
  /** The highest revision of a run that the journal has. */
  journalledRevision(id: string): number | undefined;
}

interface Write {
  revision: string;
  events: RunEvent[];
  entries: Entry[];
  releaseLocks: boolean;
  receipt: string;
  notAfter?: number;
}

const KEEP_UNLISTED_MS = 15 * MINUTE;

export class RunStore {
  constructor(
    private readonly redis: Redis,
    private readonly settings: StoreSettings,
  ) {}

  /** Why a change would leave no lasting record, if it would not. It names the file or folder. */
  whyUnrecordable(): Promise<string | undefined> {
    return this.settings.whyUnrecordable();
  }

  /** The moment, on Redis's clock, after which a `failFast` caller has stopped waiting for its write. */
  async writeDeadline(): Promise<number | undefined> {
    if (this.settings.retryMode === 'wait') return undefined;
    const [seconds, microseconds] = await this.redis.time();
    return Number(seconds) * 1000 + Math.floor(Number(microseconds) / 1000) + FAIL_FAST_TIMEOUT_MS - 100;
  }

  /** Returns the run's id, which is that of an earlier run if the same request came before. */
  async create(run: Run, requestId: string, notAfter: number | undefined): Promise<string> {
    const write = {
      revision: '0',
      events: [],
      entries: [],
      releaseLocks: false,
      receipt: requestId,
      notAfter,
    };
    return (await this.#commit(run, write)) ?? raise(new Error(`The run id ${run.id} is taken`));
  }

  async get(id: string): Promise<Run | undefined> {
    const json = await this.redis.hget(`${PREFIX}run:${id}`, 'record');
    return json === null ? undefined : decodeRun(id, json);
  }

  /** As `get`, but a record that is older than the journal is dropped. */
  async getCurrent(id: string): Promise<Run | undefined> {
    return (await this.#readCurrent(id))?.run;
  }

  /** Redis may come back with old data. A run that went on from there would repeat steps, or undo a cancel. */
  async #readCurrent(id: string): Promise<{ run: Run; revision: string } | undefined> {
    const journalled = this.settings.journalledRevision(id) ?? 0;
    const [json, revision] = await this.redis.hmget(`${PREFIX}run:${id}`, 'record', 'revision');
    if (!json || !revision) return undefined;
    const run = decodeRun(id, json);
    if (Number(revision) >= journalled) return { run, revision };
    await runScript(this.redis, FORGET, id);
    return undefined;
  }

  async update(id: string, edit: Edit): Promise<Run> {
    for (;;) {
      const [stored, notAfter] = await Promise.all([this.#readCurrent(id), this.writeDeadline()]);
      const { run, revision } = stored ?? raise(new RunGone(`Run ${id} is no longer stored.`));
      const before = JSON.stringify(run);
      const write: Write = {
        revision,
        events: [],
        entries: [],
        releaseLocks: false,
        receipt: randomUUID(),
        notAfter,
      };
      edit(run, {
        emit: (event) => write.events.push(event),
        audit: (entry) =>
          write.entries.push({ run: id, cluster: run.cluster, revision: Number(revision) + 1, ...entry }),
        releaseLocks: () => {
          write.releaseLocks = true;
        },
      });
      const unchanged =
        write.events.length + write.entries.length === 0 &&
        !write.releaseLocks &&
        JSON.stringify(run) === before;
      if (unchanged || (await this.#commit(run, write))) return run;
    }
  }

  async #commit(run: Run, write: Write): Promise<string | undefined> {
    const { redact, keepMs, journal, mostOpenRuns } = this.settings;
    const { report, result, prompt, activity, command, title } = run;
    Object.assign(run, redactDeep({ report, result, prompt, activity, command, title }, redact));
    const isListed = run.kind === 'change' && !isQuiet(run);
    const options = {
      receipt: write.receipt,
      notAfter: write.notAfter,
      owner: run.owner,
      openLimit: run.kind === 'change' && !run.harmless ? mostOpenRuns : undefined,
      stopped: hasStopped(run),
      listed: isListed,
      drawn: isListed && run.channel !== undefined,
      releaseLocks: write.releaseLocks || hasEnded(run),
      keepMs: hasEnded(run) && (isListed ? Math.ceil(keepMs) : KEEP_UNLISTED_MS),
    };
    const events = write.events.map((event) => JSON.stringify(redactDeep(event, redact)));
    const payload = [run, events, options].map((part) => JSON.stringify(part));
    const [status, id] = await runScript(this.redis, COMMIT, run.id, write.revision, ...payload);
    if (status === 'late') throw new Unreachable('Redis answered too late');
    if (status === 'full') {
      throw new UsageError(
        `${mostOpenRuns} changing runs are open, which is the limit. Finish or cancel one first: /runs list`,
      );
    }
    if (status === 'ok') await journal.record(...write.entries);
    return id;
  }

  async events(id: string, afterSequence = 0): Promise<StoredEvent[]> {
    const entries = await this.redis.xrange(`${PREFIX}events:${id}`, `0-${afterSequence + 1}`, '+');
    return entries.map(([entryId, [, event = '', , at]]) => ({
      ...decodeEvent(event),
      sequence: Number(entryId.slice(2)),
      at: Number(at),
    }));
  }

  /** Changing runs, newest first. */
  async recentChanges(most: number): Promise<Run[]> {
    return await this.#getAll(await this.redis.zrevrange(`${PREFIX}changes`, 0, most - 1));
  }

  /** As `recentChanges`, and then any older one that has not ended. */
  async recentAndActiveChanges(most: number): Promise<Run[]> {
    const [recent, active] = await Promise.all([
      this.redis.zrevrange(`${PREFIX}changes`, 0, most - 1),
      this.redis.smembers(`${PREFIX}active`),
    ]);
    const others = active.filter((id) => !recent.includes(id));
    // A run that only reads is active too, and has no score.
    const scores = await Promise.all(others.map((id) => this.redis.zscore(`${PREFIX}changes`, id)));
    const older = others
      .flatMap((id, index) => (scores[index] ? [{ id, score: Number(scores[index]) }] : []))
      .sort((a, b) => b.score - a.score);
    return await this.#getAll([...recent, ...older.map(({ id }) => id)]);
  }

  async activeRuns(): Promise<Run[]> {
    return await this.#getAll(await this.redis.smembers(`${PREFIX}active`));
  }

  async #getAll(ids: string[]): Promise<Run[]> {
    // One unreadable record must not hide all the others.
    const runs = ids.map((id) =>
      this.get(id).catch((error) => (error instanceof UnreadableRun ? undefined : raise(error))),
    );
    return (await Promise.all(runs)).filter((run) => run !== undefined);
  }

  /** Those of these runs whose records have expired. */
  async expiredAmong(ids: string[]): Promise<string[]> {
    const exists = await Promise.all(ids.map((id) => this.redis.exists(`${PREFIX}run:${id}`)));
    return ids.filter((_, index) => !exists[index]);
  }

  async unlistExpired(): Promise<void> {
    const gone = await this.expiredAmong(
      await this.redis.zrangebyscore(`${PREFIX}changes`, 0, Date.now() - this.settings.keepMs),
    );
    if (gone.length > 0) await this.redis.zrem(`${PREFIX}changes`, ...gone);
  }

  async ownerOf(id: string): Promise<string | null> {
    return await this.redis.hget(`${PREFIX}run:${id}`, 'owner');
  }

  /** Returns the id of the run that is in the way, or nothing once all the locks are held. */
  async takeLocks(id: string, owner: string, names: string[]): Promise<string | undefined> {
    return await this.#asOwner(TAKE_LOCKS, id, owner, JSON.stringify(names));
  }

  async runsWaitingForLocks(): Promise<string[]> {
    return await this.redis.zrange(`${PREFIX}lock-queue`, '0', '-1');
  }

  async nextFence(id: string, owner: string, above: number): Promise<number> {
    return Number(await this.#asOwner(NEXT_FENCE, id, owner, String(above)));
  }

  async #asOwner(script: string, ...args: string[]): Promise<string | undefined> {
    const [status, value] = await runScript(this.redis, script, ...args);
    if (status === 'disowned') throw new Disowned();
    return value;
  }
}
