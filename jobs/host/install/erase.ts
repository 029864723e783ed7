import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Failure } from '../../../src/common/errors.ts';
import { lastLines } from '../../../src/common/format.ts';
import { runProgram } from '../../../src/common/program.ts';
import { MINUTE, SECOND } from '../../../src/common/time.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { tokenEnvironment } from '../../../src/nix/flake.ts';
import { installCommand, latestStepIn } from '../../../src/nix/nixos-anywhere.ts';
import type { Disruption } from '../../../src/runs/api/index.ts';
import { done, skipped } from '../../../src/runs/api/index.ts';
import { hasChangeBegun, logOfChange } from '../../../src/ssh/change.ts';
import { fromHere } from '../../../src/ssh/local.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import { promotionOf } from '../../../src/state/promotions.ts';
import { removalOf } from '../../../src/state/removals.ts';
import { retirementOf } from '../../../src/state/retirements.ts';
import { stampOf } from '../../../src/state/stamp.ts';
import { attemptOn } from '../../steps/change-on.ts';
import { flakeOf } from '../../steps/nix/build.ts';
import type { Consent, Step, StepContext } from '../../world.ts';
import { type Installation, requireEnabled } from './facts.ts';
import { withLogin } from './host-key.ts';
import { erasedBy } from './plan.ts';

const ATTACHMENT = 'nixos-anywhere.log';
const TIMED_OUT = 124;

/** Returns the way to stop. */
function showProgress({ progress }: StepContext, log: string): () => void {
  const timer = setInterval(async () => {
    const found = await runProgram(['grep', '^### ', log], { timeoutMs: 5 * SECOND }).catch(() => undefined);
    const latest = latestStepIn(found?.stdout ?? '');
    if (latest && timer.hasRef()) progress(`nixos-anywhere: ${latest}`);
  }, 2 * SECOND);
  return () => clearInterval(timer.unref());
}

async function failureOf(step: StepContext, host: string, code: number, output: string): Promise<Failure> {
  const log = step.redact(output);
  await mkdir(step.folder, { recursive: true, mode: 0o700 });
  await writeFile(join(step.folder, ATTACHMENT), log, { mode: 0o600 });
  const latest = latestStepIn(log) ?? 'its start';
  const how = code === TIMED_OUT ? 'ran out of time' : `failed (exit ${code})`;
  return new Failure(`nixos-anywhere ${how}, at "${latest}".`, {
    details: [
      { code: lastLines(log, 8) },
      ...(/kexec/.test(latest)
        ? [`If ${host} has lost its network, boot it from USB, cancel this run, and install again.`]
        : []),
    ],
    attachment: ATTACHMENT,
  });
}

export function erasureOf({ login, survey, retirement }: Installation): Disruption {
  return {
    action: 'erase',
    host: { name: login.host, bootIds: [survey.bootId] },
    cluster: retirement?.cluster,
  };
}

export function runNixosAnywhere(facts: Installation, consent: Consent, timeoutMs: number): Step {
  const { login, system, phases } = facts;
  const { host } = login;
  return {
    id: 'nixos-anywhere',
    title: `Erase ${host} and install NixOS`,
    effect: 'irreversible',
    consent,
    timeoutMs: 2 * timeoutMs,
    destroys: erasedBy(facts),
    disrupts: erasureOf(facts),
    isUnderWay: (step) => hasChangeBegun(fromHere(step.world.config.stateDir, host), step.changeId),
    async act(step) {
      const { world } = step;

      const order = {
        flakeUrl: system.flake.url,
        attribute: findPhysical(world.config, host).attribute,
        phases,
        config: requireEnabled(world, host),
        timeoutMs,
      };
      const { script, env } = await withLogin(step, login, (installer) =>
        installCommand(order, installer, join(step.folder, 'bin')),
      );
      const here = fromHere(world.config.stateDir, host, {
        ...tokenEnvironment(flakeOf(world, system.flakeCluster)),
        ...env,
      });
      const stopShowing = showProgress(step, logOfChange(here, step.changeId));
      const { code, stdout } = await attemptOn(step, here, script, { timeoutMs: timeoutMs + MINUTE }).finally(
        stopShowing,
      );
      if (code !== 0) throw await failureOf(step, host, code, stdout);
      return done(`nixos-anywhere has finished on ${host}: ${phases.join(', ')}`);
    },
  };
}

/** What Slipway remembered of the machine and its guests went with the disks. */
export function forgetErasedState({ login: { host }, system, retirement }: Installation): Step {
  return {
    id: 'forget',
    title: `Forget what was on ${host}`,
    effect: 'reversible',
    makesSafe: true,
    async act(step) {
      const { world } = step;
      for (const { name, node, cluster, isGuest } of findPhysical(world.config, host).machines) {
        await deploymentsOf(world.config, name).remove();
        await promotionOf(world.config, name).remove();
        if (!isGuest || system.autostart.includes(name))
          await removalOf(world.config, cluster, node).remove();
      }
      if (!retirement) return skipped();
      await retirementOf(world.config, retirement.cluster).write(stampOf(step));
      return done(`Recorded that ${retirement.cluster} is retired`);
    },
  };
}
