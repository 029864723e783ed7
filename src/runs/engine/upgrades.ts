import { type Block, button } from '../../common/blocks.ts';
import { Failure } from '../../common/errors.ts';
import type { Runbook } from '../api/phase.ts';
import { hasChangedAnything } from '../api/status.ts';
import type { Claim } from './claim.ts';
import { Stop } from './interruptions.ts';
import { accountOf } from './reports.ts';
import { closePrompt } from './transitions.ts';

/**
 * The runbook to replay a run with. Another version can't read its facts and steps, so a run that has changed nothing
 * is planned again, and any other stops.
 */
export async function runbookToReplay<W>(runbooks: readonly Runbook<W>[], claim: Claim): Promise<Runbook<W>> {
  const { id, runbook: name, runbookVersion, input, command } = claim.run;
  const runbook = runbooks.find((candidate) => candidate.name === name);
  if (runbook?.version === runbookVersion) return runbook;

  const reason = `This run began with version ${runbookVersion} of the ${name} runbook, which this release doesn't have.`;
  if (hasChangedAnything(claim.run)) {
    const blocks: Block[] = [
      reason,
      'It was stopped halfway, and nothing has been put back.',
      'The run keeps its locks. Free them, then start over from the cluster as it is now.',
      ...accountOf(claim.run),
      button('Free its locks', `/runs cancel ${id}`),
      button('Start over', command),
    ];
    throw new Stop('needs-attention', { blocks }, { reason });
  }
  if (!runbook || runbook.version < runbookVersion || !runbook.input.safeParse(input).success)
    throw new Failure(reason);
  await claim.write((run, effects) => {
    closePrompt(run, effects, 'No longer needed');
    effects.releaseLocks();
    effects.emit({ type: 'line', text: '🔁 Slipway has been upgraded, so this is planned again' });
    Object.assign(run, { runbookVersion: runbook.version, phases: [], answers: {} });
    Object.assign(run, { board: undefined, queuedBehind: undefined, activity: undefined });
  });
  return runbook;
}
