import { Refusal, raise } from '../../../src/common/errors.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { installOf } from '../../../src/config/lifecycle.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import { evaluateDisks, evaluateRole } from '../../../src/nix/flake-facts.ts';
import { checkInstallFiles, configurationName, type InstallConfig } from '../../../src/nix/nixos-anywhere.ts';
import { type Survey, surveyMachine } from '../../../src/nix/survey.ts';
import { optionsFor } from '../../steps/nix/build.ts';
import type { Context, World } from '../../world.ts';
import { type InstallerLogin, withLogin } from './host-key.ts';
import { type Retirement, requireUnused } from './occupants.ts';

/** What the flake would put on the machine. */
export interface PlannedSystem {
  flakeCluster: string;
  flake: PinnedFlake;
  toplevel: string;
  platform: string;
  devices: string[];
  /** The configured guests that it starts by itself. */
  autostart: string[];
}

export interface Installation {
  login: InstallerLogin;
  system: PlannedSystem;
  phases: string[];
  survey: Survey;
  retirement?: Retirement;
  /** The guests that the config puts on it. */
  guests: string[];
  /** The keys of `install` that bring files along. */
  files: string[];
}

export function requireEnabled({ config }: World, host: string): InstallConfig {
  return (
    installOf(config, host) ??
    raise(
      new Refusal(`Installing ${host} erases it, and the config does not allow that.`, {
        details: [`Set install.enabled to true under ${host}, and restart Slipway.`],
      }),
    )
  );
}

export async function observePlannedSystem(
  context: Context,
  { host, flakeCluster, retire }: { host: string; flakeCluster: string; retire?: string },
  flake: PinnedFlake,
): Promise<PlannedSystem> {
  const { world } = context;
  const { attribute, machines: onHost } = findPhysical(world.config, host);
  const options = optionsFor(context, flakeCluster);
  configurationName(attribute);
  const {
    toplevel,
    system: platform,
    autostart,
  } = await world.nix.evaluateSystem(flake.url, attribute, options);
  const devices =
    (await evaluateDisks(world.nix, flake.url, attribute, options)) ??
    raise(new Refusal(`In the flake, ${host} has no disko layout, which nixos-anywhere needs.`));
  const starting = onHost.filter(({ name }) => autostart.includes(name));
  const itself = onHost.filter(({ isGuest }) => !isGuest);
  for (const { name, cluster, attribute: own } of [...itself, ...starting].filter(
    (one) => one.cluster !== retire,
  )) {
    const { program, etcd } = world.cluster(cluster);
    const { role, joinsCluster } = await evaluateRole(
      world.nix,
      flake.url,
      { attribute: own, program },
      options,
    );
    if (role !== 'server' || joinsCluster || !(await etcd.observe()).quorumProven) continue;
    throw new Refusal(
      `${name} would start with no data, as a server that joins no other, and found a second cluster.`,
      {
        details: ['In the flake, set its serverAddr to a live server.'],
      },
    );
  }
  return { flakeCluster, flake, toplevel, platform, devices, autostart: starting.map(({ name }) => name) };
}

export async function observeInstallation(
  context: Context,
  login: InstallerLogin,
  system: PlannedSystem,
  wanted: { phases?: string[]; retire?: string },
): Promise<Installation> {
  const { world } = context;
  const { host } = login;
  const config = requireEnabled(world, host);
  await checkInstallFiles(config);
  const survey = await withLogin(context, login, (machine) => surveyMachine(machine, system.devices));
  const phases =
    wanted.phases ?? (survey.isInstaller ? ['disko', 'install'] : ['kexec', 'disko', 'install', 'reboot']);
  if (!phases.includes('kexec') && !survey.isInstaller) {
    throw new Refusal(
      `${host} does not run NixOS's installer, and without kexec, disko would erase the system under itself.`,
      {
        details: ['Boot it from USB, or leave the phases option out.'],
      },
    );
  }
  return {
    login,
    system,
    phases,
    survey,
    retirement: await requireUnused(world, host, survey, wanted.retire),
    guests: findPhysical(world.config, host).machines.flatMap(({ isGuest, name }) => (isGuest ? name : [])),
    files: [
      ...(config.extraFiles ? ['extra files'] : []),
      ...(Object.keys(config.diskEncryptionKeys).length > 0 ? ['disk encryption keys'] : []),
    ],
  };
}
