import { button } from '../../common/blocks.ts';
import { SECOND } from '../../common/time.ts';
import { needsSecondPerson } from '../../policy/two-person.ts';
import { cancelChoice } from './approvals.ts';
import type { Execution } from './execution.ts';
import { Cancelled, Park } from './interruptions.ts';
import { abandon, closePrompt, openPrompt } from './transitions.ts';

const LOOK_AGAIN_MS = 5 * SECOND;

/** Returns with all the locks held, or parks the run in the queue for them. */
export async function holdLocks<W>(execution: Execution<W>, names: string[]): Promise<void> {
  const { claim, approvals, enforcer } = execution;
  if (names.length === 0) return;
  const holderId = await claim.takeLocks(names);
  if (holderId === undefined) {
    await claim.write((run, effects) => {
      closePrompt(run, effects, 'No longer needed');
      delete run.queuedBehind;
      delete run.activity;
      run.state = 'running';
    });
    return;
  }

  const holder = await claim.store.get(holderId);
  const key = `take-over/${holderId}/${holder?.attempt}`;
  const takeOver = approvals.answerTo(key, []) && claim.run.answers[key];
  if (takeOver && holder?.state === 'needs-attention') {
    const why = `${takeOver.by.name} let run ${claim.run.id} take over.`;
    await claim.store.update(holderId, (run, effects) => abandon(run, effects, why));
    return await holdLocks(execution, names);
  }

  const behind = `${holder?.title} (run ${holderId}, by ${holder?.requester.name})`;
  await claim.write((run, effects) => {
    if (run.cancelledBy) throw new Cancelled();
    if (run.queuedBehind !== holderId) effects.emit({ type: 'line', text: `⏳ Queued behind ${behind}` });
    run.state = 'queued';
    run.queuedBehind = holderId;
    run.activity = `Queued behind ${behind}`;
    const isJustAnswered = run.answers[key]?.at !== claim.run.answers[key]?.at;
    if (holder?.state !== 'needs-attention') {
      closePrompt(run, effects, 'No longer needed');
    } else if (run.prompt?.key !== key && !isJustAnswered) {
      const otherClusters = holder.scope.clusters;
      const rule = enforcer.policy.twoPersonRule([...run.scope.clusters, ...otherClusters]);
      openPrompt(run, effects, {
        kind: 'take-over',
        key,
        digest: '',
        blocks: [
          `${behind} needs attention, and holds a lock that this run needs.`,
          'Taking over ends that run without undoing anything.',
          button('What it left', `/runs show ${holderId}`),
        ],
        choices: [
          {
            id: 'take-over',
            label: 'Take over, leave things as they are',
            style: 'danger',
            role: 'admin',
            otherClusters,
            needsSecondPerson: needsSecondPerson(rule, false),
          },
          ...cancelChoice(run),
        ],
      });
    }
  });
  throw new Park(LOOK_AGAIN_MS);
}
