import { type Block, listed } from '../../../src/common/blocks.ts';
import { Failure } from '../../../src/common/errors.ts';
import type { Conclusion, StepRecord } from '../../../src/runs/api/index.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { workloadsNotBack } from '../workloads/wait.ts';

const warnedGates = (steps: StepRecord[]): StepRecord[] =>
  steps.filter(({ id, status }) => status === 'warned' && /(^|\/)gate-/.test(id));

export function describeStillFailing(steps: StepRecord[]): Block[] {
  return listed('Still failing:', [
    ...new Set(warnedGates(steps).map(({ note, title }) => note ?? title)),
    ...workloadsNotBack(steps),
  ]);
}

export const hasFailedOwnGate = (steps: StepRecord[]): boolean =>
  warnedGates(steps).some(({ id }) => /gate-(booted|node)$/.test(id));

/** A run lifts no cordon but its own and that of `/guest stop`. */
export const stillCordoned = (machines: MachineFacts[]): string[] =>
  machines.flatMap(({ node, liftsCordon }) =>
    node?.wasCordoned && !liftsCordon ? `${node.name} was cordoned before this run, and still is.` : [],
  );

export function concludeReboot(machine: string, machines: MachineFacts[], steps: StepRecord[]): Conclusion {
  const details = describeStillFailing(steps);
  if (hasFailedOwnGate(steps))
    throw new Failure(`${machine} has rebooted, and that did not make it well.`, { details });
  const caveats = [...stillCordoned(machines), ...details];
  return {
    blocks: [`${machine} has rebooted${caveats.length > 0 ? '.' : ', and is back in service.'}`, ...caveats],
    result: { rebooted: [machine] },
  };
}
