import { OutcomeUnknown, raise } from '../../src/common/errors.ts';
import { outputOf, type ProgramResult } from '../../src/common/program.ts';
import { MINUTE } from '../../src/common/time.ts';
import { applyChange, type ChangeTarget } from '../../src/ssh/change.ts';
import type { Script } from '../../src/ssh/shell.ts';
import type { StepContext } from '../world.ts';

/** systemd gives a microVM 150 s to stop, and as long to start. After this, the change is waited for again. */
const CHANGE_TIMEOUT_MS = 6 * MINUTE;

/** A change on a machine, exactly once for this step and `part`. */
export async function attemptOn(
  step: StepContext,
  machine: string | ChangeTarget,
  script: Script,
  part = '',
): Promise<ProgramResult> {
  const { id, fence } = await step.ticket();
  return await applyChange(typeof machine === 'string' ? step.world.machine(machine) : machine, {
    id: id + part,
    fence,
    script,
    timeoutMs: CHANGE_TIMEOUT_MS,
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
  outputOf(await attemptOn(step, machine, script, part), `${what} on ${machine}`);
}

/** For a reboot or a power-off. The machine may well go down before the command can leave its outcome. */
export async function bringDown(
  step: StepContext,
  machine: string,
  what: string,
  script: Script,
): Promise<void> {
  const result = await attemptOn(step, machine, script).catch((error) =>
    error instanceof OutcomeUnknown ? undefined : raise(error),
  );
  if (result && result.code < 128) outputOf(result, `${what} ${machine}`);
}
