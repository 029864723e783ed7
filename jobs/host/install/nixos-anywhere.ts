import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Failure, OutcomeUnknown } from '../../../src/common/errors.ts';
import { formatDuration, lastLines } from '../../../src/common/format.ts';
import { runProgram } from '../../../src/common/program.ts';
import { MINUTE, SECOND } from '../../../src/common/time.ts';
import { EXIT, installCommand, latestStepIn } from '../../../src/nix/nixos-anywhere.ts';
import { hasChangeBegun, logOfChange } from '../../../src/ssh/change.ts';
import { fromHere } from '../../../src/ssh/local.ts';
import { attemptOn } from '../../steps/change-on.ts';
import type { StepContext } from '../../world.ts';
import { type Installation, requireEnabled } from './facts.ts';
import { withLogin } from './login.ts';

export interface Timeouts {
  /** For the whole of one call. */
  totalMs: number;
  /** For the machine to let it in, which it would otherwise try for ever. */
  loginMs: number;
}

const ATTACHMENT = 'nixos-anywhere.log';

/** Returns the way to stop. */
function showProgress({ progress }: StepContext, log: string): () => void {
  const timer = setInterval(async () => {
    const found = await runProgram(['grep', '^### ', log], { timeoutMs: 5 * SECOND }).catch(() => undefined);
    const latest = latestStepIn(found?.stdout ?? '');
    if (latest && timer.hasRef()) progress(`nixos-anywhere: ${latest}`);
  }, 2 * SECOND);
  return () => clearInterval(timer.unref());
}

async function failureOf(
  step: StepContext,
  host: string,
  { code, stdout }: { code: number; stdout: string },
  { loginMs }: Timeouts,
): Promise<Failure> {
  const log = step.redact(stdout);
  await mkdir(step.folder(), { recursive: true, mode: 0o700 });
  await writeFile(join(step.folder(), ATTACHMENT), log, { mode: 0o600 });
  const latest = latestStepIn(log) ?? 'its start';
  const how =
    {
      [EXIT.timedOut]: 'ran out of time',
      [EXIT.lockedOut]: `could not log in to ${host} for ${formatDuration(loginMs)}`,
    }[code] ?? `failed (exit ${code})`;
  const reason = `nixos-anywhere ${how}, at "${latest}".`;
  const tail = { code: lastLines(log, 8) };
  if (code !== EXIT.lockedOut || !/kexec/.test(latest))
    return new Failure(reason, { details: [tail], attachment: ATTACHMENT });
  // With no way in, there is no putting it back either.
  const advice = `Nothing was erased. Turn ${host} off and on to get its old system back. Then check install.port, or boot it from USB.`;
  return new OutcomeUnknown(reason, { details: [advice, tail], attachment: ATTACHMENT });
}

/** A step's `isUnderWay`. */
export const nixosAnywhereUnderWay =
  (host: string) =>
  (step: StepContext): Promise<boolean> =>
    hasChangeBegun(fromHere(step.world.config.stateDir, host), step.changeId);

/** Runs these phases on the bot's own machine, exactly once for the step. */
export async function runNixosAnywhere(
  step: StepContext,
  { login, installer, system }: Installation,
  phases: string[],
  timeouts: Timeouts,
): Promise<void> {
  const { host } = login;
  const { stateDir } = step.world.config;
  const order = {
    diskoScript: system.disko.script,
    toplevel: system.toplevel,
    phases,
    installerPort: installer.port,
    config: requireEnabled(step.world, host),
    ...timeouts,
  };
  const { script, env } = await withLogin(step, phases.includes('kexec') ? login : installer, (machine) =>
    installCommand(order, machine, { stateDir, folder: join(step.folder(), 'bin') }),
  );
  const here = fromHere(stateDir, host, env);
  const stopShowing = showProgress(step, logOfChange(here, step.changeId));
  const result = await attemptOn(step, here, script, { timeoutMs: timeouts.totalMs + MINUTE }).finally(
    stopShowing,
  );
  if (result.code !== 0) throw await failureOf(step, host, result, timeouts);
}
