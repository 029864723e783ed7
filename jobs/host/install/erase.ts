import { outputOf } from '../../../src/common/program.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { EXPORT_POOLS } from '../../../src/nix/survey.ts';
import type { Disruption } from '../../../src/runs/api/index.ts';
import { done, skipped } from '../../../src/runs/api/index.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import { promotionOf } from '../../../src/state/promotions.ts';
import { removalOf } from '../../../src/state/removals.ts';
import { retirementOf } from '../../../src/state/retirements.ts';
import { stampOf } from '../../../src/state/stamp.ts';
import { attemptOn } from '../../steps/change-on.ts';
import type { Step } from '../../world.ts';
import type { Installation } from './facts.ts';
import { withLogin } from './login.ts';
import { nixosAnywhereUnderWay, runNixosAnywhere, type Timeouts } from './nixos-anywhere.ts';
import { consentToErase, erasedBy } from './plan.ts';
import { observeBeforeErase } from './recheck.ts';

export function erasureOf({ login, survey, retirement }: Installation): Disruption {
  return {
    action: 'erase',
    host: { name: login.host, bootIds: [survey.bootId] },
    cluster: retirement?.cluster,
  };
}

export function eraseAndInstall(facts: Installation, timeouts: Timeouts): Step {
  const { host } = facts.login;
  const phases = facts.phases.filter((phase) => phase !== 'kexec');
  return {
    id: 'nixos-anywhere',
    title: `Erase ${host} and install NixOS`,
    effect: 'irreversible',
    consent: consentToErase(facts, observeBeforeErase),
    timeoutMs: 2 * timeouts.totalMs,
    destroys: erasedBy(facts),
    disrupts: erasureOf(facts),
    isUnderWay: nixosAnywhereUnderWay(host),
    // The consent looks too, but not before a second try.
    guard: (step) => observeBeforeErase(step, facts).then(() => undefined),
    async act(step) {
      await runNixosAnywhere(step, facts, phases, timeouts);
      return done(`nixos-anywhere has finished on ${host}: ${phases.join(', ')}`);
    },
  };
}

/** nixos-anywhere does this only in its reboot phase. It comes before the stick, which has the programs, is out. */
export function exportPools({ installer }: Installation): Step {
  const { host } = installer;
  return {
    id: 'export-pools',
    title: `Export the ZFS pools of ${host}`,
    effect: 'reversible',
    makesSafe: true,
    async act(step) {
      const result = await withLogin(step, installer, (machine) => attemptOn(step, machine, EXPORT_POOLS));
      const output = outputOf(result, `Exporting the ZFS pools of ${host}`);
      return output.endsWith('exported\n') ? done(`Exported the ZFS pools of ${host}`) : skipped();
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
