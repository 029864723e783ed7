import { UsageError } from '../../common/errors.ts';
import { MINUTE } from '../../common/time.ts';
import { type Actor, requireRole } from '../../policy/roles.ts';
import { hasStopped, type Run } from '../api/record.ts';
import type { Effects } from '../store/store.ts';
import type { Claim } from './claim.ts';
import { Cancelled, Park } from './interruptions.ts';

/** Unlike a cancel, it lets the machine in hand finish, and puts nothing back. */
export function requestHold(run: Run, effects: Effects, wish: 'pause' | 'stop', by: Actor): void {
  requireRole(by, run.role, `Making run ${run.id} ${wish}`, run.cluster);
  if (!run.board || hasStopped(run))
    throw new UsageError(
      `Run ${run.id} is not going from machine to machine, so it can't ${wish} between them.`,
    );
  if (run.hold?.wish === wish) return;
  run.hold = { wish, by };
  effects.audit({ type: 'decision', text: wish, by });
  effects.emit({ type: 'line', text: `⏸ ${by.name} asked it to ${wish} before the next machine` });
}

/** Called between machines. A paused run keeps its locks. */
export async function heedHold(claim: Claim): Promise<void> {
  await claim.write((run) => {
    if (run.hold?.wish === 'stop') run.cancelledBy ??= run.hold.by;
    if (run.hold?.wish === 'pause')
      Object.assign(run, { state: 'waiting', activity: `⏸ Paused by ${run.hold.by.name}` });
  });
  if (claim.run.cancelledBy) throw new Cancelled();
  if (claim.run.hold) throw new Park(MINUTE);
}
