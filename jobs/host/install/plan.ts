import { type Block, bullets, listed } from '../../../src/common/blocks.ts';
import { firstFew, formatBytes } from '../../../src/common/format.ts';
import type { Disk } from '../../../src/nix/survey.ts';
import type { Plan } from '../../../src/runs/api/runbook.ts';
import { describeCommit } from '../../steps/nix/build.ts';
import { allOf, type Consent, type Context, clusterLock, hostLock } from '../../world.ts';
import { type Installation, observeInstallation } from './facts.ts';

const describeDisk = ({ name, size, model, serial }: Disk): string =>
  [name, formatBytes(size), model?.trim(), serial?.trim()].filter(Boolean).join(' · ');

function describeLosses({ survey, phases, retirement, guests }: Installation): Block[] {
  const unseen = survey.isInstaller && survey.images.length === 0 && guests.length > 0;
  return [
    `The machine calls itself "${survey.hostname}"${survey.isInstaller ? ", and runs NixOS's installer" : ''}.`,
    { heading: phases.includes('disko') ? 'Disks to erase' : 'Installed over, as mounted on /mnt' },
    ...bullets(survey.erased.map(describeDisk), 8),
    ...listed({ heading: 'Guest images to destroy' }, survey.images, 9),
    ...(unseen
      ? [
          `An installer can't see guest images. Any on these disks are destroyed. Its guests: ${firstFew(guests)}.`,
        ]
      : []),
    ...(retirement
      ? [
          { heading: `The cluster ${retirement.cluster} ends` },
          retirement.vms?.length
            ? `With all its volumes, and the running VMs ${firstFew(retirement.vms)}.`
            : 'With every VM and volume that it has.',
        ]
      : []),
    ...listed({ heading: 'Not in the disko layout, so left alone' }, survey.spared.map(describeDisk), 4),
  ];
}

function identitiesOf({ login, blueprint, phases, survey, retirement }: Installation): unknown {
  const { hostname, erased, images } = survey;
  return [
    login.key.fingerprint,
    blueprint.flake.commit,
    blueprint.toplevel,
    phases,
    hostname,
    erased,
    images,
    retirement?.cluster,
    retirement?.vms,
  ];
}

export function planInstallation(facts: Installation, clusters: string[], isBuilt: boolean): Plan {
  const { login, blueprint, phases, files, retirement } = facts;
  return {
    blocks: [
      { heading: `Install NixOS on ${login.host}?` },
      describeCommit(blueprint.flake),
      `Phases: ${phases.join(', ')}${files.length > 0 ? `. Its ${files.join(' and ')} are readable.` : ''}`,
      ...(isBuilt
        ? []
        : ['⚠️ Its system is built on the machine itself, so the build may fail after the disks are erased.']),
      ...describeLosses(facts),
      '',
      ...(blueprint.autostart.length > 0
        ? [`It then starts ${firstFew(blueprint.autostart)}, on new disks.`]
        : []),
      "Nothing is erased before an admin's typed confirmation.",
    ],
    label: 'Confirm plan',
    locks: [...clusters.map(clusterLock), hostLock(login.host)],
    disturbs: [...blueprint.autostart, ...(retirement ? [allOf(retirement.cluster)] : [])],
    boundTo: identitiesOf(facts),
  };
}

export const observeAgain = (
  context: Context,
  { login, blueprint, phases, retirement }: Installation,
): Promise<Installation> =>
  observeInstallation(context, login, blueprint, { phases, retire: retirement?.cluster });

export function consentToErase(planned: Installation): Consent {
  const { host } = planned.login;
  return {
    key: 'erase',
    async describe(step) {
      const facts = await observeAgain(step, planned);
      return {
        blocks: [{ heading: `Erase ${host}? This can't be undone` }, ...describeLosses(facts)],
        label: 'Confirm erase',
        typed: host,
        boundTo: identitiesOf(facts),
      };
    },
  };
}
