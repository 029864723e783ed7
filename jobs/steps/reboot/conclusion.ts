import { listed } from '../../../src/common/blocks.ts';
import { Failure } from '../../../src/common/errors.ts';
import type { Conclusion, StepRecord } from '../../../src/runs/api/index.ts';

export function concludeReboot(machine: string, steps: StepRecord[]): Conclusion {
  const failing = steps.filter(({ id, status }) => status === 'warned' && /(^|\/)gate-/.test(id));
  const details = listed(
    'Still failing:',
    failing.map(({ note, title }) => note ?? title),
  );
  if (failing.some(({ id }) => /gate-(booted|node)$/.test(id)))
    throw new Failure(`${machine} has rebooted, and that did not make it well.`, { details });
  return {
    blocks: [`${machine} has rebooted, and is back in service.`, ...details],
    result: { rebooted: [machine] },
  };
}
