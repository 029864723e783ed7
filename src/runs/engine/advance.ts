import type { Block, Button } from '../../common/blocks.ts';
import { Failure, Unreachable, UsageError } from '../../common/errors.ts';
import type { Log } from '../../common/log.ts';
import type { Redact } from '../../common/redact.ts';
import { SECOND, sleep } from '../../common/time.ts';
import type { Policy } from '../../policy/policy.ts';
import type { Journal } from '../../state/journal.ts';
import { writableRunFolder } from '../../state/run-folders.ts';
import type { DisruptionGuard } from '../api/disruption.ts';
import type { Leases } from '../api/leases.ts';
import type { Conclusion, Runbook } from '../api/phase.ts';
import { Recovered } from '../api/phase.ts';
import type { Run, Trouble } from '../api/record.ts';
import { hasChangedAnything, machinesLeft } from '../api/status.ts';
import { Approvals } from './approvals.ts';
import type { Claim } from './claim.ts';
import { Enforcer } from './enforcer.ts';
import type { Execution } from './execution.ts';
import type { HeadStarts } from './head-starts.ts';
import { Cancelled, Stop } from './interruptions.ts';
import { PhaseRunner } from './phase-runner.ts';
import { badEnd, needsAttention, troubleOf } from './reports.ts';
import { awaitSchedule } from './schedule.ts';
import type { SharedReads } from './shared-reads.ts';
import { publishStop } from './stops.ts';
import { closePrompt, stop } from './transitions.ts';
import { runbookToReplay } from './upgrades.ts';

export interface Engine<W> {
  world: W;
  runbooks: readonly Runbook<W>[];
  policy: Policy;
  disruptionGuard: DisruptionGuard<W>;
  /** The next steps that cure what ended a run badly, whatever its runbook. */
  remediesFor?(world: W, run: Run, trouble: Trouble): Promise<Button[]>;
  leases?: Leases<W>;
  journal: Journal;
  stateDir: string;
  confirmWithinMs: number;
  retryForMs: number;
  guardTimeoutMs?: number;
  redact: Redact;
  log: Log;
}

/** What the runs of one worker have in common. */
export interface Shared {
  headStarts: HeadStarts;
  reads: SharedReads;
}

/** Outlasts an election, and the 15 s for which etcd can hold a member's reads after a change of leader. */
const GUARD_TIMEOUT_MS = 20 * SECOND;

/** Takes a run as far as it can go now. Returns once it has stopped, and throws `Park` if it must wait. */
export async function advance<W>(engine: Engine<W>, shared: Shared, claim: Claim): Promise<void> {
  let badTarget: true | undefined;
  const standing: Block[] = [];
  const end = await replay(engine, shared, claim, standing).catch((error: unknown) => {
    if (error instanceof Stop) return error;
    claim.rethrowInterruption(error);
    if (error instanceof UsageError) badTarget = true;
    return endAfter(error, engine, claim, standing);
  });
  await shared.headStarts.end(claim.run.id);
  // A change that got no answer may still be on its way, and must not start after its run has ended.
  const ticketLeftMs = (claim.run.ticketValidUntil ?? 0) - Date.now();
  if (end.state !== 'succeeded' && ticketLeftMs > 0) await sleep(ticketLeftMs, claim.signal('recovery'));
  await claim.write((run, effects) => {
    if (end.state === 'expired') closePrompt(run, effects, 'Expired');
    Object.assign(run, { result: end.result, badTarget });
    stop(run, effects, end.state, end.report);
  });
  publishStop(claim.run);
  engine.log.info({ run: claim.run.id, command: claim.run.command, state: end.state }, 'Run stopped');
}

async function replay<W>(engine: Engine<W>, shared: Shared, claim: Claim, standing: Block[]): Promise<Stop> {
  const runbook = await runbookToReplay(engine.runbooks, claim);
  const approvals = new Approvals(claim, engine.confirmWithinMs, engine.policy);
  const enforcer = new Enforcer(claim, engine.policy, engine.journal);
  const execution: Execution<W> = {
    claim,
    approvals,
    enforcer,
    headStarts: shared.headStarts,
    disruptionGuard: engine.disruptionGuard,
    ignoresWindows: runbook.ignoresWindows ?? false,
    retryForMs: engine.retryForMs,
    guardTimeoutMs: engine.guardTimeoutMs ?? GUARD_TIMEOUT_MS,
    context: (mode) => ({
      world: engine.world,
      runId: claim.run.id,
      requester: claim.run.requester,
      signal: claim.signal(mode),
      folder: () => writableRunFolder(engine.stateDir, claim.run.id),
      redact: engine.redact,
      progress: (text) => claim.progress(text),
    }),
  };
  await awaitSchedule(execution, engine.confirmWithinMs);
  await approvals.catchUp();
  if (!claim.run.cancelledBy) await enforcer.admit(claim.run.scope.clusters);
  if (claim.run.kind === 'change')
    await claim.write((run) => {
      if (!run.queuedBehind && !(run.pauseRequest?.action === 'pause' && run.state === 'waiting'))
        run.state = 'running';
    });

  if (claim.run.kind === 'change')
    void engine.leases?.renew(engine.world, () => claim.run, claim.signal('recovery'));

  const carryOut = (): Promise<Conclusion> =>
    runbook.run(
      {
        ...execution.context('forward'),
        phase: (phase) => new PhaseRunner(execution, phase).run(),
        showBoard: (rows) =>
          claim.write((run) => {
            run.board = rows;
          }),
        ifEndedEarly: (blocks) => void standing.splice(0, standing.length, ...blocks),
      },
      runbook.input.parse(claim.run.input),
    );
  const { result, ...report } = await enforcer.audit(undefined, () =>
    runbook.isShared ? shared.reads.answer(claim.run, carryOut) : carryOut(),
  );
  return new Stop('succeeded', report, result);
}

async function endAfter<W>(
  error: unknown,
  engine: Engine<W>,
  claim: Claim,
  standing: Block[],
): Promise<Stop> {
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
  const runbook = engine.runbooks.find(
    ({ name, version }) => name === run.runbook && version === run.runbookVersion,
  );
  // The end is told even if the look for a remedy fails.
  const remedies = (await engine.remediesFor?.(engine.world, run, trouble).catch(() => [])) ?? [];
  const own = runbook?.next?.(run.input, { kind: trouble.kind, left: machinesLeft(run) }) ?? [];
  return badEnd(run, trouble, standing, [...remedies, ...own]);
}
