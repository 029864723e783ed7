import { FIXES, type FixName } from '../jobs/host/fix/fixes.ts';
import { hostFix } from '../jobs/host/fix/index.ts';
import { hostInstall } from '../jobs/host/install/index.ts';
import { hostReboot } from '../jobs/host/reboot.ts';
import { hostStart } from '../jobs/host/start.ts';
import { hostSwitch } from '../jobs/host/switch.ts';
import type { World } from '../jobs/world.ts';
import { raise, UsageError } from '../src/common/errors.ts';
import { pickName } from '../src/common/names.ts';
import { allMachines, findCluster, findPhysical } from '../src/config/inventory.ts';
import { INSTALL_PHASES, installOf } from '../src/config/lifecycle.ts';
import type { Given } from '../src/dispatch/command.ts';
import { starts } from '../src/dispatch/command.ts';
import {
  atOption,
  brokenFirst,
  type Command,
  clusterOption,
  dryRunOption,
  type Option,
  onCluster,
  oneOf,
  refIn,
  refOption,
} from './options.ts';

/** A run is shown under the first, and follows the rules of all. */
function clustersOn({ config }: World, host: string): [string, ...string[]] {
  const [first, ...rest] = [...new Set(findPhysical(config, host).machines.map(({ cluster }) => cluster))];
  return [first ?? findCluster(config)[0], ...rest];
}

function hostIn(given: Given, world: World): { cluster: string; host: string } {
  const { name } = findPhysical(world.config, given.text('host'));
  return { cluster: clustersOn(world, name)[0], host: name };
}

const hostOption: Option = {
  name: 'host',
  description: 'A physical host, or a Node on bare metal',
  required: true,
  suggest: (world) =>
    brokenFirst(world, [
      ...new Map(
        allMachines(world.config).map(({ host, cluster }) => [host, { value: host, cluster }]),
      ).values(),
    ]),
};

const USUAL_PHASES = ['kexec,disko,install,reboot', 'disko,install', 'disko,install,reboot'];

function phasesIn(given: Given): string[] | undefined {
  const typed = given
    .optional('phases')
    ?.split(/[\s,]+/)
    .filter(Boolean);
  if (!typed) return undefined;
  const phases = typed.map((phase) => pickName('phase', phase, INSTALL_PHASES));
  if (!phases.includes('install') || (phases.includes('kexec') && !phases.includes('disko')))
    throw new UsageError(
      `phases must include install, and after kexec also disko. The usual: ${USUAL_PHASES.join('; ')}.`,
    );
  return INSTALL_PHASES.filter((phase) => phases.includes(phase));
}

/** One that has machines on the host and lives on, if there is one. */
function clusterWithFlake(world: World, host: string, retire: string | undefined): string {
  const { clusters } = world.config;
  const withFlake = Object.keys(clusters).filter((name) => clusters[name]?.flake);
  const own = clustersOn(world, host).filter((name) => withFlake.includes(name));
  return (
    own.find((name) => name !== retire) ??
    own[0] ??
    (withFlake.length === 1 ? withFlake[0] : undefined) ??
    raise(
      new UsageError(
        `No cluster with a flake has a machine on ${host}, so there is no flake to install it from.`,
      ),
    )
  );
}

export const commands: Command[] = [
  {
    name: 'host switch',
    description: "Activate a NixOS machine's configuration, with a revert if that cuts it off",
    role: 'operator',
    docs: 'host-switch.md',
    options: [
      hostOption,
      refOption((world, { host }) => clustersOn(world, String(host))[0]),
      dryRunOption,
      atOption,
    ],
    action: starts(hostSwitch, (given, world) => {
      const target = hostIn(given, world);
      return { input: { ...target, ref: refIn(given, world, target.cluster) }, cluster: target.cluster };
    }),
  },
  {
    name: 'host reboot',
    description: 'Drain all the guests of a physical host, and reboot it',
    role: 'operator',
    docs: 'reboots.md',
    options: [hostOption, dryRunOption, atOption],
    action: starts(hostReboot, (given, world) => {
      const target = hostIn(given, world);
      return { input: target, cluster: target.cluster };
    }),
  },
  {
    name: 'host start',
    description: 'Power a host on, wait for its guests, and gate them',
    role: 'operator',
    docs: 'host-down.md',
    options: [hostOption, dryRunOption],
    action: starts(hostStart, (given, world) => {
      const target = hostIn(given, world);
      return { input: target, cluster: target.cluster };
    }),
  },
  {
    name: 'host install',
    description: "Erase a machine's disks, and install NixOS on it with nixos-anywhere",
    role: 'admin',
    docs: 'install.md',
    options: [
      {
        ...hostOption,
        suggest: (world) =>
          [
            ...new Set([
              ...Object.keys(world.config.hosts),
              ...allMachines(world.config).map(({ host }) => host),
            ]),
          ]
            .filter((host) => installOf(world.config, host))
            .map((host) => ({ value: host, cluster: clustersOn(world, host)[0] })),
      },
      {
        name: 'phases',
        description: "nixos-anywhere's. By default all four, or disko,install on a machine booted from USB",
        suggest: () => USUAL_PHASES.map((value) => ({ value, cluster: undefined })),
      },
      {
        ...clusterOption,
        name: 'retire',
        description: 'A single-node cluster on this machine that ends with it',
      },
      {
        name: 'host-key',
        description: "The SHA256 fingerprint of the installer's host key, as its console shows it",
      },
      refOption((world, { host }) => clusterWithFlake(world, String(host), undefined)),
      dryRunOption,
    ],
    action: starts(hostInstall, (given, world) => {
      const { host, cluster } = hostIn(given, world);
      const retiring = given.optional('retire');
      const retire = retiring && findCluster(world.config, retiring)[0];
      const flakeCluster = clusterWithFlake(world, host, retire);

      const ref = refIn(given, world, flakeCluster);
      const options = { phases: phasesIn(given), hostKey: given.optional('host-key'), retire, ref };
      return { input: { host, flakeCluster, ...options }, cluster };
    }),
  },
  {
    name: 'host fix',
    description: "Apply a named fix to Harvester's hosts, remove it, or see whether it is in effect",
    role: 'admin',
    docs: 'advisories.md#host-fixes',
    options: [
      {
        name: 'fix',
        description: 'Which fix',
        required: true,
        suggest: oneOf(Object.keys(FIXES)),
      },
      { name: 'remove', description: 'Remove the fix', isFlag: true },
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(hostFix, (given) => ({
      fix: pickName(
        'fix',
        given.text('fix').replace(/virtualiz/i, 'virtualis'),
        Object.keys(FIXES),
      ) as FixName,
      remove: given.flag('remove'),
    })),
  },
];
