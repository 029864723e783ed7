import { join } from 'node:path';
import { Failure, Refusal, Unreachable, UsageError } from '../../common/errors.ts';
import type { Log } from '../../common/log.ts';
import type { Redact } from '../../common/redact.ts';
import { overseeing } from '../../common/remote-calls.ts';
import type { Journal } from '../../state/journal.ts';
import { hasChangedAnything, type Run } from '../api/record.ts';
import type { Runbook } from '../api/runbook.ts';
import { Approvals, type TwoPersonRule } from './approvals.ts';
import type { Claim } from './claim.ts';
import { Cancelled, Stop } from './interruptions.ts';
import { PhaseRunner, Recovered } from './phase-runner.ts';
import { badEnd, needsAttention, troubleOf } from './reports.ts';
import type { Execution } from './step-runner.ts';
import { publishStop } from './stops.ts';
import { closePrompt, stop } from './transitions.ts';

/** What a cluster's owner allows. */
export interface Policy {
  /** Why it takes no changes at all, if it is read-only. */
  readOnly?: string;
  frozen(): Promise<string | undefined>;
  twoPerson: TwoPersonRule;
}

export interface Engine<W> {
  world: W;
  runbooks: readonly Runbook<W>[];
  policyFor(cluster: string | undefined): Policy;
  journal: Journal;
  stateDir: string;
  confirmWithinMs: number;
  retryForMs: number;
  redact: Redact;
  log: Log;
}

export function runFolder(stateDir: string, runId: string): string {
  return join(stateDir, 'runs', runId);
}

/** Takes a run as far as it can go now. Returns once it has stopped, and throws `Park` if it must wait. */
export async function advance<W>(engine: Engine<W>, claim: Claim): Promise<void> {
  let badTarget: true | undefined;
  const end = await replay(engine, claim).catch((error: unknown) => {
    if (error instanceof Stop) return error;
    claim.rethrowInterruption(error);
    if (error instanceof UsageError) badTarget = true;
    return endAfter(error, engine, claim);
  });
  await claim.write((run, effects) => {
    if (end.state === 'expired') closePrompt(run, effects, 'Expired');
    Object.assign(run, { result: end.result, badTarget });
    stop(run, effects, end.state, end.report);
  });
  publishStop(claim.run);
  engine.log.info({ run: claim.run.id, command: claim.run.command, state: end.state }, 'Run stopped');
}

function runbookFor<W>(engine: Engine<W>, run: Run): Runbook<W> | undefined {
  return engine.runbooks.find(({ name, version }) => name === run.runbook && version === run.runbookVersion);
}

async function replay<W>(engine: Engine<W>, claim: Claim): Promise<Stop> {
  const policy = engine.policyFor(claim.run.cluster);
  const approvals = new Approvals(claim, engine.confirmWithinMs, policy.twoPerson);
  await approvals.waitForOpenPrompt();

  const runbook = runbookFor(engine, claim.run);
  if (!runbook) {
    const error = new Failure(
      `This run began with version ${claim.run.runbookVersion} of the ${claim.run.runbook} runbook, which this release doesn't have.`,
    );
    throw hasChangedAnything(claim.run) ? needsAttention(claim.run, troubleOf(error, claim.run)) : error;
  }
  const { id, kind, harmless, dryRun, cluster } = claim.run;
  if (kind === 'change' && !harmless && !dryRun && !hasChangedAnything(claim.run)) {
    const objection = policy.readOnly ?? (await policy.frozen());
    if (objection) throw new Refusal(objection);
  }
  if (kind === 'change')
    await claim.write((run) => {
      if (!run.queuedBehind && !(run.hold?.wish === 'pause' && run.state === 'waiting'))
        run.state = 'running';
    });

  const execution: Execution<W> = {
    claim,
    approvals,
    retryForMs: engine.retryForMs,
    frozen: policy.frozen,
    oversee: (mayChange, work) =>
      overseeing(async ({ system, target, command, changes }) => {
        if (changes && !mayChange) throw new Error(`A change outside a changing step: ${command}`);
        await engine.journal.record({
          type: 'remote',
          run: id,
          cluster,
          text: command,
          details: { system, target, changes },
        });
        if (changes) await claim.assertOwned();
      }, work),
    context: (mode) => ({
      world: engine.world,
      runId: claim.run.id,
      requester: claim.run.requester,
      signal: claim.signal(mode),
      folder: runFolder(engine.stateDir, claim.run.id),
      redact: engine.redact,
      progress: (text) => claim.progress(text),
    }),
  };
  const { result, ...report } = await execution.oversee(false, () =>
    runbook.run(
      {
        ...execution.context('forward'),
        phase: (phase) => new PhaseRunner(execution, phase).run(),
        showBoard: (rows) =>
          claim.write((run) => {
            run.board = rows;
          }),
      },
      runbook.input.parse(claim.run.input),
    ),
  );
  return new Stop('succeeded', report, result);
}

async function endAfter<W>(error: unknown, engine: Engine<W>, claim: Claim): Promise<Stop> {
  const run = (await claim.store.get(claim.run.id)) ?? claim.run;
  const isExpected = [Failure, UsageError, Unreachable, Cancelled, Recovered].some(
    (type) => error instanceof type,
  );
  if (!isExpected) engine.log.error({ err: error, run: run.id }, 'Unexpected error in a run');
  const trouble = error instanceof Recovered ? error.trouble : troubleOf(error, run);
  // Thrown past a phase that is halfway, by a config that lost its target, say: no recovery has run.
  const isHalfway = run.phases.some(({ status }) => status === 'running' || status === 'recovering');
  if (isHalfway && hasChangedAnything(run) && !(error instanceof Recovered))
    return needsAttention(run, trouble);
  return badEnd(run, trouble, runbookFor(engine, run)?.next?.(run.input) ?? run.command);
}
