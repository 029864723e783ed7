import { type Block, listed } from '../../../src/common/blocks.ts';
import { firstFew } from '../../../src/common/format.ts';
import { type Disk, describeDisk, isKernelName } from '../../../src/nix/disks.ts';
import type { Loss, Plan } from '../../../src/runs/api/index.ts';
import { losses } from '../../../src/runs/api/index.ts';
import { describeCommit } from '../../steps/nix/build.ts';
import { allOf, type Consent, type StepContext } from '../../world.ts';
import { type Installation, needsKexec } from './facts.ts';

/** Not its name, which may be another in the installer. */
const identityOf = ({ size, serial, wwn }: Disk, index: number): string =>
  [index, size, serial, wwn].join('/');

export function erasedBy({ survey, phases, retirement, guests }: Installation): Loss[] {
  const unseen = survey.isInstaller && survey.images.length === 0 && guests.length > 0;
  return [
    ...survey.erased.map((disk, index) => ({
      kind: phases.includes('disko') ? 'Disks to erase' : 'Installed over, as mounted on /mnt',
      name: describeDisk(disk),
      id: identityOf(disk, index),
    })),
    ...losses('Guest images to destroy', survey.images),
    ...losses(
      "An installer can't see guest images. Any on these disks are destroyed. Its guests",
      unseen ? guests : [],
    ),
    ...losses(
      `The cluster ${retirement?.cluster} ends, with`,
      retirement
        ? [
            'every VM and volume that it has',
            ...(retirement.vms?.length ? [`the running VMs ${retirement.vms.join(', ')}`] : []),
          ]
        : [],
    ),
  ];
}

function describeMachine({ survey }: Installation): Block[] {
  return [
    `The machine calls itself "${survey.hostname}"${survey.isInstaller ? ", and runs NixOS's installer" : ''}.`,
    ...listed({ heading: 'Not in the disko layout, so left alone' }, survey.spared.map(describeDisk), 4),
  ];
}

function identitiesOf({ login, system, phases, survey, retirement }: Installation): unknown {
  const { hostname, erased, images } = survey;
  return [
    login.key.fingerprint,
    system.flake.commit,
    system.toplevel,
    phases,
    hostname,
    erased.map(identityOf),
    images,
    retirement?.cluster,
    retirement?.vms,
  ];
}

export function planInstallation(facts: Installation): Plan {
  const { login, system, phases, files, retirement } = facts;
  const unsteady = needsKexec(facts) ? system.disko.devices.filter(isKernelName) : [];
  return {
    blocks: [
      { heading: `Install NixOS on ${login.host}?` },
      describeCommit(system.flake),
      `Phases: ${phases.join(', ')}${files.length > 0 ? `. Its ${files.join(' and ')} are readable.` : ''}`,
      ...(unsteady.length > 0
        ? [`The layout names ${firstFew(unsteady)}. If that is another disk after kexec, nothing is erased.`]
        : []),
      ...describeMachine(facts),
      '',
      ...(system.autostart.length > 0 ? [`It then starts ${firstFew(system.autostart)}, on new disks.`] : []),
      "Nothing is erased before an admin's typed confirmation.",
    ],
    label: 'Confirm plan',
    disturbs: [login.host, ...system.autostart, ...(retirement ? [allOf(retirement.cluster)] : [])],
    boundTo: identitiesOf(facts),
  };
}

export function consentToErase(
  planned: Installation,
  observeAgain: (step: StepContext, planned: Installation) => Promise<Installation>,
): Consent {
  const { host } = planned.login;
  return {
    key: 'erase',
    async describe(step) {
      const facts = await observeAgain(step, planned);
      return {
        blocks: [
          { heading: `Erase ${host}? This can't be undone` },
          ...describeMachine(facts),
          ...(step.hasBegun() ? ['', 'The last try did not finish. This starts the install over.'] : []),
        ],
        destroys: erasedBy(facts),
        downtimeIn: facts.retirement ? [facts.retirement.cluster] : [],
        label: 'Confirm erase',
        typed: host,
        boundTo: identitiesOf(facts),
      };
    },
  };
}
