import { messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { rebootIfInstaller, runsInstaller } from '../../../src/nix/survey.ts';
import { done, retry, skipped } from '../../../src/runs/api/index.ts';
import { fromHere } from '../../../src/ssh/local.ts';
import { sh } from '../../../src/ssh/shell.ts';
import { attemptOn, bringDown } from '../../steps/change-on.ts';
import type { Step } from '../../world.ts';
import { erasureOf } from './erase.ts';
import type { Installation } from './facts.ts';
import { isGone, isInInstaller, withLogin } from './login.ts';
import { nixosAnywhereUnderWay, runNixosAnywhere, type Timeouts } from './nixos-anywhere.ts';
import { consentToErase } from './plan.ts';
import { observeBeforeKexec } from './recheck.ts';

/** kexec writes to no disk, so a reboot brings the old system back. */
function leaveInstaller(facts: Installation, { totalMs, loginMs }: Timeouts): Step[] {
  const { login, installer } = facts;
  const { host } = login;
  return [
    {
      id: 'await-kexec',
      title: 'Wait for nixos-anywhere to end',
      effect: 'reversible',
      timeoutMs: totalMs,
      act: (step) =>
        attemptOn(step, fromHere(step.world.config.stateDir, host), sh`true`).then(() => skipped()),
    },
    {
      id: 'leave-installer',
      title: `Boot the old system of ${host}`,
      effect: 'reversible',
      disrupts: { ...erasureOf(facts), cluster: undefined },
      timeoutMs: loginMs,
      async act(step) {
        const asSilence = (error: Error): never =>
          raise(isGone(error) ? new Unreachable(messageOf(error)) : error);
        if (await isInInstaller(step, installer))
          await withLogin(step, installer, (machine) =>
            bringDown(step, machine, 'Rebooting', rebootIfInstaller(machine)),
          ).catch(asSilence);
        if (await withLogin(step, login, runsInstaller).catch(asSilence))
          return retry(`${host} is rebooting`);
        return done(`${host} runs its old system, and nothing was erased`);
      },
    },
  ];
}

/** Apart from the erase, so that the disks can be identified in between. The one typed confirmation covers both. */
export function bootInstaller(facts: Installation, timeouts: Timeouts): Step {
  const { host } = facts.login;
  return {
    id: 'kexec',
    title: `Boot ${host} into NixOS's installer`,
    effect: 'reversible',
    consent: consentToErase(facts, observeBeforeKexec),
    timeoutMs: 2 * timeouts.totalMs,
    disrupts: erasureOf(facts),
    isDone: async (step) => step.hasBegun() && (await isInInstaller(step, facts.installer)),
    isUnderWay: nixosAnywhereUnderWay(host),
    async act(step) {
      await runNixosAnywhere(step, facts, ['kexec'], timeouts);
      return done(`${host} runs NixOS's installer`);
    },
    undo: leaveInstaller(facts, timeouts),
  };
}
