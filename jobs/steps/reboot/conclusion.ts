import { type Block, listed } from '../../../src/common/blocks.ts';
import { Failure } from '../../../src/common/errors.ts';
import type { Conclusion, StepRecord } from '../../../src/runs/api/index.ts';

const warnedGates = (steps: StepRecord[]): StepRecord[] =>
  steps.filter(({ id, status }) => status === 'warned' && /(^|\/)gate-/.test(id));

export function describeStillFailing(steps: StepRecord[]): Block[] {
  return listed('Still failing:', [...new Set(warnedGates(steps).map(({ note, title }) => note ?? title))]);
}

export function concludeReboot(machine: string, steps: StepRecord[]): Conclusion {
  const details = describeStillFailing(steps);
  if (warnedGates(steps).some(({ id }) => /gate-(booted|node)$/.test(id)))
    throw new Failure(`${machine} has rebooted, and that did not make it well.`, { details });
  return {
    blocks: [`${machine} has rebooted, and is back in service.`, ...details],
    result: { rebooted: [machine] },
  };
}
