import { MINUTE } from '../../common/time.ts';
import { hasActed } from '../api/status.ts';
import type { Claim } from './claim.ts';
import { Cancelled, Park } from './interruptions.ts';

/** Called until a phase's first change. Only a machine's phase heeds it, and a paused run keeps its locks. */
export async function heedPauseRequest(claim: Claim, phaseId: string): Promise<void> {
  const { board = [], phases } = claim.run;
  if (!board.some(({ phase, undo }) => phase === phaseId || undo === phaseId)) return;
  if (phases.some(({ id, steps }) => id === phaseId && steps.some(hasActed))) return;
  await claim.write((run) => {
    const request = run.pauseRequest;
    if (request?.action === 'stop') run.cancelledBy ??= request.by;
    if (request?.action === 'pause')
      Object.assign(run, { state: 'waiting', activity: `⏸ Paused by ${request.by.name}` });
  });
  if (claim.run.cancelledBy) throw new Cancelled();
  if (claim.run.pauseRequest) throw new Park(MINUTE);
}
