import { randomInt } from 'node:crypto';
import { messageOf, Refusal, raise, Unreachable, UsageError } from '../common/errors.ts';
import { normalise, unknownName } from '../common/names.ts';
import { type Actor, holds } from '../policy/roles.ts';
import { joinScopes } from '../policy/scope.ts';
import type { Entry, Journal } from '../state/journal.ts';
import { type Choice, RUN_FORMAT, type Run } from './api/record.ts';
import { hasStopped } from './api/status.ts';
import { answer, type Click, pressable, requestCancel, requestPause, resume } from './engine/transitions.ts';
import type { LostRuns } from './lost-runs.ts';
import type { Changes } from './store/changes.ts';
import type { RunQueues } from './store/queues.ts';
import type { Edit, RunStore } from './store/store.ts';

export type NewRun = Pick<
  Run,
  | 'runbook'
  | 'runbookVersion'
  | 'kind'
  | 'harmless'
  | 'isRollback'
  | 'command'
  | 'title'
  | 'cluster'
  | 'input'
  | 'dryRun'
  | 'at'
  | 'role'
  | 'requester'
  | 'channel'
>;

/** Letters and digits that are hard to mistake for each other on a phone. */
const ID_ALPHABET = 'abcdefghjkmnpqrstuvwxyz23456789';

function newRunId(): string {
  return Array.from({ length: 7 }, () => ID_ALPHABET[randomInt(ID_ALPHABET.length)]).join('');
}

/** What people do to runs, from any front end. Nothing here waits long for Redis. */
export class RunClient {
  constructor(
    readonly store: RunStore,
    private readonly queues: RunQueues,
    readonly changes: Changes,
    private readonly journal: Journal,
    readonly lost: LostRuns,
  ) {}

  /** Starts one run however often the same `requestId` arrives. */
  async submit(request: NewRun, requestId: string): Promise<{ id: string; isRepeat: boolean }> {
    const deadline = await this.#writeDeadline();
    const run: Run = {
      ...request,
      format: RUN_FORMAT,
      id: newRunId(),
      state: 'queued',
      scope: joinScopes({ clusters: request.cluster ? [request.cluster] : [] }),
      createdAt: Date.now(),
      workedAt: Date.now(),
      attempt: 1,
      phases: [],
      promptCount: 0,
      answers: {},
      committed: false,
    };
    const { kind, title, channel, isRollback } = run;
    const entry: Entry = {
      type: 'request',
      run: run.id,
      cluster: run.cluster,
      by: run.requester,
      text: run.command,
      details: run.kind === 'change' ? { kind, title, channel, isRollback } : undefined,
    };
    const create = (notAfter: number | undefined): Promise<string> =>
      this.store.create(run, requestId, notAfter).catch((error) => {
        if (error instanceof UsageError) throw error;
        throw new Unreachable(
          "Redis stopped answering. Unless /runs list shows this run, it won't ever start.",
        );
      });
    let id: string;
    if (run.kind === 'read') {
      [, id] = await Promise.all([this.journal.record(entry), create(deadline)]);
    } else {
      // Written first, so that no change ever starts unrecorded. The time that takes is not held against Redis.
      await this.journal.record(entry);
      try {
        await this.#requireRecordable(run);
        id = await create(await this.#writeDeadline());
      } catch (error) {
        const { cluster } = run;
        await this.journal.record({
          type: 'outcome',
          run: run.id,
          cluster,
          text: 'not started',
          details: messageOf(error),
        });
        throw error;
      }
    }
    // The record is what counts: a worker's sweep adds the job if this fails.
    if (id === run.id) void this.queues.enqueue(run).catch(() => undefined);
    else await this.journal.record({ type: 'outcome', run: run.id, text: `a redelivery of run ${id}` });
    return { id, isRepeat: id !== run.id };
  }

  /** The latest changing runs, and any older one that has not ended, in the clusters that this person may see. */
  async recentFor(actor: Actor, most: number): Promise<Run[]> {
    const runs = await this.store.recentAndActiveChanges(most);
    return runs.filter(({ cluster }) => holds(actor, 'viewer', cluster));
  }

  /** A run by an id that this person typed. */
  async find(typed: string, actor: Actor): Promise<Run> {
    const run = await this.store.get(normalise(typed));
    // A read's answer may be a log, which is for its requester alone.
    const isOthers = run?.kind === 'read' && actor.via === 'discord' && run.requester.id !== actor.id;
    if (run && !isOthers && holds(actor, 'viewer', run.cluster)) return run;
    throw unknownName(
      'run',
      typed,
      (await this.recentFor(actor, 100)).map(({ id }) => id),
    );
  }

  /** Checks a click without using the button up, for one that opens a modal. */
  async choiceFor(id: string, click: Click): Promise<Choice> {
    const run = (await this.store.get(id)) ?? raise(new UsageError(`Run ${id} is no longer stored.`));
    return pressable(run, click, Date.now()).choice;
  }

  answer(id: string, click: Click): Promise<Run> {
    return this.#updateAndWake(id, (run, effects) => answer(run, effects, click, Date.now()));
  }

  cancel(id: string, actor: Actor): Promise<Run> {
    return this.#updateAndWake(id, (run, effects) => requestCancel(run, effects, actor));
  }

  pause(id: string, action: 'pause' | 'stop', actor: Actor): Promise<Run> {
    return this.#updateAndWake(id, (run, effects) => requestPause(run, effects, action, actor));
  }

  resume(id: string, actor: Actor): Promise<Run> {
    return this.#updateAndWake(id, (run, effects) => resume(run, effects, actor));
  }

  /** The run once it has stopped, or nothing if the signal aborts first. */
  async untilStopped(id: string, signal: AbortSignal): Promise<Run | undefined> {
    for await (const _ of this.changes.of(id, signal, 'stopped')) {
      const run = await this.store.get(id).catch(() => undefined);
      if (run && hasStopped(run)) return run;
    }
    return undefined;
  }

  async #requireRecordable({ harmless, dryRun, isRollback }: Run): Promise<void> {
    const problem = harmless || dryRun || isRollback ? undefined : await this.store.whyUnrecordable();
    if (problem) throw new Refusal(`${problem} Nothing was started. Reads and /guest rollback still work.`);
  }

  #writeDeadline(): Promise<number | undefined> {
    return this.store.writeDeadline().catch(() => {
      throw new Unreachable("Redis is not answering, so nothing was started. It won't start later either.");
    });
  }

  async #updateAndWake(id: string, edit: Edit): Promise<Run> {
    const run = await this.store.update(id, edit);
    void this.queues.wake(id);
    return run;
  }
}
