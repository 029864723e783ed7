import { Refusal } from '../../../src/common/errors.ts';
import { checkInstallFiles } from '../../../src/nix/nixos-anywhere.ts';
import { surveyMachine } from '../../../src/nix/survey.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import type { StepContext } from '../../world.ts';
import { type Installation, needsKexec, observeInstallation, requireEnabled } from './facts.ts';
import { withLogin } from './login.ts';
import { requireSameDisks } from './same-disks.ts';

// Fresh facts for the typed confirmation, and for the last look before the erase.

/** The installer sees none of what the old system had: its name, its guests' images, its cluster. */
const lastSeenRunning: Memo<Installation> = { key: 'before-kexec' };

async function observeAgain(step: StepContext, planned: Installation): Promise<Installation> {
  const { login, system, phases, retirement } = planned;
  const facts = await observeInstallation(step, login, system, { phases, retire: retirement?.cluster });
  requireSameDisks(system.disko.devices, planned.survey, facts.survey);
  return facts;
}

export async function observeBeforeKexec(step: StepContext, planned: Installation): Promise<Installation> {
  const facts = await observeAgain(step, planned);
  await step.remember(lastSeenRunning, facts);
  return facts;
}

export async function observeBeforeErase(step: StepContext, planned: Installation): Promise<Installation> {
  if (!needsKexec(planned)) return await observeAgain(step, planned);
  const { installer, system } = planned;
  const before = step.recall(lastSeenRunning) ?? planned;
  await checkInstallFiles(requireEnabled(step.world, installer.host));
  const now = await withLogin(step, installer, (machine) => surveyMachine(machine, system.disko.devices));
  if (!now.isInstaller)
    throw new Refusal(`${installer.host} has left NixOS's installer, so it was not erased.`);
  requireSameDisks(system.disko.devices, before.survey, now);
  const erased = before.survey.erased.map((disk, index) => ({
    ...disk,
    name: now.erased[index]?.name ?? disk.name,
  }));
  return { ...before, survey: { ...before.survey, erased, spared: now.spared } };
}
