import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Failure } from '../../../src/common/errors.ts';
import { lastLines } from '../../../src/common/format.ts';
import { runProgram } from '../../../src/common/program.ts';
import { SECOND } from '../../../src/common/time.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { tokenEnvironment } from '../../../src/nix/flake.ts';
import { installCommand, latestStepIn } from '../../../src/nix/nixos-anywhere.ts';
import { done, type Memo, skipped } from '../../../src/runs/api/runbook.ts';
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
import { observeAgain } from './plan.ts';

const ATTACHMENT = 'nixos-anywhere.log';
const TIMED_OUT = 124;
const firstChange: Memo<string> = { key: 'first-erasure' };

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

/** A resume erases once more, and the machine may have been put to use since the first consent. */
async function consentAgain(step: StepContext, host: string, consent: Consent): Promise<void> {
  const key = `${consent.key}/${step.changeId}`;
  if (step.answerTo(key) === 'decline') throw new Failure(`${host} was left as it is, and not erased again.`);
  const { blocks, ...confirmation } = await consent.describe(step);
  await step.confirm(key, {
    ...confirmation,
    blocks: [...blocks, '', 'The last try did not finish. This starts the install over.'],
    role: 'admin',
    alternative: 'Leave it',
  });
}

export function runNixosAnywhere(facts: Installation, consent: Consent, timeoutMs: number): Step {
  const { login, blueprint, phases } = facts;
  const { host } = login;
  return {
    id: 'nixos-anywhere',
    title: `Erase ${host} and install NixOS`,
    effect: 'irreversible',
    consent,
    timeoutMs: 2 * timeoutMs,
    async guard(step) {
      if (await hasChangeBegun(fromHere(step.world.config.stateDir, host), step.changeId)) return undefined;
      const isFirstTry = (step.recall(firstChange) ?? step.changeId) === step.changeId;
      await (isFirstTry ? observeAgain(step, facts) : consentAgain(step, host, consent));
      return undefined;
    },
    async act(step) {
      const { world } = step;
      if (!step.recall(firstChange)) await step.remember(firstChange, step.changeId);
      const order = {
        flakeUrl: blueprint.flake.url,
        attribute: findPhysical(world.config, host).attribute,
        phases,
        config: requireEnabled(world, host),
        timeoutMs,
      };
      const { script, env } = await withLogin(step, login, (installer) =>
        installCommand(order, installer, join(step.folder, 'bin')),
      );
      const here = fromHere(world.config.stateDir, host, {
        ...tokenEnvironment(flakeOf(world, blueprint.flakeCluster)),
        ...env,
      });
      const stopShowing = showProgress(step, logOfChange(here, step.changeId));
      const { code, stdout } = await attemptOn(step, here, script).finally(stopShowing);
      if (code !== 0) throw await failureOf(step, host, code, stdout);
      return done(`nixos-anywhere has finished on ${host}: ${phases.join(', ')}`);
    },
  };
}

/** What Slipway remembered of the machine and its guests went with the disks. */
export function forgetErasedState({ login: { host }, blueprint, retirement }: Installation): Step {
  return {
    id: 'forget',
    title: `Forget what was on ${host}`,
    effect: 'reversible',
    async act(step) {
      const { world } = step;
      for (const { name, node, cluster, isGuest } of findPhysical(world.config, host).members) {
        await deploymentsOf(world.config, name).remove();
        await promotionOf(world.config, name).remove();
        if (!isGuest || blueprint.autostart.includes(name))
          await removalOf(world.config, cluster, node).remove();
      }
      if (!retirement) return skipped();
      await retirementOf(world.config, retirement.cluster).write(stampOf(step));
      return done(`Recorded that ${retirement.cluster} is retired`);
    },
  };
}
