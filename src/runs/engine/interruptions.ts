import type { Report, RunState } from '../api/record.ts';

// Thrown to leave a runbook's code. None of them is a failure of the step that was running.

/** The run has nothing to do until it is woken, or until `forMs` has passed. */
export class Park extends Error {
  constructor(readonly forMs: number) {
    super('parked');
  }
}

/** The run stops here, in this state. */
export class Stop extends Error {
  constructor(
    readonly state: RunState,
    readonly report: Report,
    readonly result: unknown,
  ) {
    super(state);
  }
}

export class Cancelled extends Error {}

/** A freeze or a read-only cluster keeps the step from its next change. */
export class Held extends Error {}
