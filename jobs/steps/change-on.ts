import { dirname } from 'node:path/posix';
import { OutcomeUnknown, raise } from '../../src/common/errors.ts';
import type { ProgramResult } from '../../src/common/program.ts';
import { outputOf } from '../../src/common/program.ts';
import { MINUTE } from '../../src/common/time.ts';
import { skipped, TICKET_LIFE_MS } from '../../src/runs/api/index.ts';
import type { ChangeTarget } from '../../src/ssh/change.ts';
import { applyChange, hasChangeBegun } from '../../src/ssh/change.ts';
import type { Script } from '../../src/ssh/shell.ts';
import { sh } from '../../src/ssh/shell.ts';
import type { Step, StepContext } from '../world.ts';

/** systemd gives a microVM 150 s to stop, and as long to start. */
const RESTART_TIMEOUT_MS = 6 * MINUTE;

/** A change on a machine, exactly once for this step and `part`. */
export function attemptOn(
  step: StepContext,
  machine: string | ChangeTarget,
  script: Script,
  { part = '', input = '', timeoutMs = step.world.config.runs.changeTimeout } = {},
): Promise<ProgramResult> {
  return applyChange(typeof machine === 'string' ? step.world.ssh(machine) : machine, {
    async ticket(above) {
      const { id, fence } = await step.ticket(above);
      return { id: id + part, fence };
    },
    startWithinMs: TICKET_LIFE_MS,
    script,
    input,
    timeoutMs,
    signal: step.signal,
  });
}

/** The same, for a change that must exit 0. */
export async function changeOn(
  step: StepContext,
  machine: string,
  what: string,
  script: Script,
  part = '',
): Promise<void> {
  outputOf(await attemptOn(step, machine, script, { part }), `${what} on ${machine}`);
}

/** Only root can read them, and their text passes through no command line. */
export async function writeSecretFiles(
  step: StepContext,
  machine: string,
  files: Record<string, string>,
): Promise<void> {
  for (const [index, [path, input]] of Object.entries(files).entries()) {
    const script = sh`mkdir -p ${dirname(path)}; umask 077; cat > ${path}.new; mv ${path}.new ${path}`;
    const result = await attemptOn(step, machine, script, { part: `-file${index}`, input });
    outputOf(result, `Writing ${path} on ${machine}`);
  }
}

/** For a reboot or a power-off. The machine may well go down before the command can leave its outcome. */
export async function bringDown(
  step: StepContext,
  machine: string | ChangeTarget,
  what: string,
  script: Script,
): Promise<void> {
  const result = await attemptOn(step, machine, script).catch((error) =>
    error instanceof OutcomeUnknown ? undefined : raise(error),
  );
  if (result && result.code < 128)
    outputOf(result, `${what} ${typeof machine === 'string' ? machine : machine.name}`);
}

/** A step's `isUnderWay`, if its change runs on this machine. */
export const underWayOn =
  (machine: string) =>
  (step: StepContext): Promise<boolean> =>
    hasChangeBegun(step.world.ssh(machine), step.changeId);

/** An undo's first step. It waits for a change that is still under way, and shuts out one that has yet to arrive. */
export function fenceOff(machine: string, timeoutMs = RESTART_TIMEOUT_MS): Step {
  return {
    id: `fence-${machine}`,
    title: `Wait for the last change on ${machine} to end`,
    effect: 'reversible',
    timeoutMs,
    act: (step) => changeOn(step, machine, 'Fencing', sh`true`).then(() => skipped()),
  };
}
