// All that a runbook may import of the engine.

export type { Touch } from '../../policy/scope.ts';
export type { NewRun, RunClient } from '../client.ts';
export type { ScheduledJob } from '../engine/scheduled-jobs.ts';
export type { Notice, Notices } from '../store/notices.ts';
export * from './disruption.ts';
export type * from './leases.ts';
export * from './loss.ts';
export * from './outcome.ts';
export * from './phase.ts';
export type * from './record.ts';
export * from './status.ts';
export * from './step.ts';
