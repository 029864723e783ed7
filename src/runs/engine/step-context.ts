import type { Run } from '../api/record.ts';
import { isGoingBack } from '../api/status.ts';
import { type Memo, type StepContext, TICKET_LIFE_MS } from '../api/step.ts';
import { phaseIn } from './claim.ts';
import type { Execution } from './execution.ts';
import { type Place, type StepLedger, tell } from './step-ledger.ts';

export function recallFrom<T>(run: Run, phaseId: string, memo: Memo<T>): T | undefined {
  return phaseIn(run, phaseId).memos[memo.key] as T | undefined;
}

/** What a step's own code is given. `held` aborts when policy stops the step between two of its calls. */
export function stepContext<W>(
  execution: Execution<W>,
  { phaseId, mode, step }: Place<W>,
  ledger: StepLedger<W>,
  { held, isActing }: { held: AbortSignal; isActing(): boolean },
): StepContext<W> {
  const { claim, approvals } = execution;
  const context = execution.context(mode);
  const inPhase = (key: string): string => `${phaseId}/${key}`;
  const changeId = [claim.run.id, claim.run.attempt, phaseId, mode, step.id]
    .join('.')
    .replace(/[^\w.-]/g, '_');
  return {
    ...context,
    signal: AbortSignal.any([context.signal, held]),
    changeId,
    undoing: phaseIn(claim.run, phaseId).trouble?.kind,
    isRepair: isGoingBack(claim.run) || phaseIn(claim.run, phaseId).isRepair === true,
    hasBegun: () => ledger.record.begunAt !== undefined,
    isCommitted: () => claim.run.committed,
    isDowntimeConfirmed: (cluster) => approvals.haveShown({ downtimeIn: [cluster] }),
    async ticket(above) {
      if (!isActing()) throw new Error(`The step ${step.id} tried a change while it was only looking`);
      await ledger.recordIntent(Date.now() + TICKET_LIFE_MS);
      return { id: changeId, fence: await claim.nextFence(above) };
    },
    remember: (memo, value) =>
      claim.write((run) => {
        phaseIn(run, phaseId).memos[memo.key] = value;
      }),
    recall: (memo) => recallFrom(claim.run, phaseId, memo),
    say: (text) => claim.write((run, effects) => tell(run, effects, text)),
    confirm: (key, confirmation) =>
      approvals.confirm(inPhase(key), confirmation, step.effect === 'irreversible' ? 'irreversible' : 'step'),
    ask: (question) => approvals.ask({ ...question, key: inPhase(question.key) }),
    answerTo: (key, covers) => approvals.answerTo(inPhase(key), covers),
  };
}
