import type { DisruptionGuard } from '../api/disruption.ts';
import type { Context } from '../api/step.ts';
import type { Approvals } from './approvals.ts';
import type { Claim } from './claim.ts';
import type { Enforcer } from './enforcer.ts';
import type { HeadStarts } from './head-starts.ts';

export type Mode = 'forward' | 'recovery';

/** What one worker's turn at one run is carried out with. */
export interface Execution<W> {
  claim: Claim;
  approvals: Approvals;
  enforcer: Enforcer;
  headStarts: HeadStarts;
  disruptionGuard: DisruptionGuard<W>;
  /** As its runbook declares. */
  ignoresWindows: boolean;
  retryForMs: number;
  /** How long a guard that says no is asked again. */
  guardTimeoutMs: number;
  context(mode: Mode): Context<W>;
}
