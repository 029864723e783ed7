import { Refusal, raise } from '../../../src/common/errors.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import { installOf } from '../../../src/config/lifecycle.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import { type Disko, evaluateDisko, evaluateRole } from '../../../src/nix/flake-facts.ts';
import { requireAccessAfterKexec } from '../../../src/nix/kexec.ts';
import { checkInstallFiles, type InstallConfig } from '../../../src/nix/nixos-anywhere.ts';
import { type Survey, surveyMachine } from '../../../src/nix/survey.ts';
import { optionsFor } from '../../steps/nix/build.ts';
import type { Context, World } from '../../world.ts';
import { type Login, loginAfterKexec, rootLoginBeside, withLogin } from './login.ts';
import { type Retirement, requireUnused } from './occupants.ts';
import { requireDistinctDisks } from './same-disks.ts';

/** What the flake would put on the machine. */
export interface PlannedSystem {
  flakeCluster: string;
  flake: PinnedFlake;
  derivation: string;
  toplevel: string;
  platform: string;
  disko: Disko;
  /** The configured guests that it starts by itself. */
  autostart: string[];
}

export interface Installation {
  /** The way in to the machine as it is, and the way in to its installer. */
  login: Login;
  installer: Login;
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
  const {
    derivation,
    toplevel,
    system: platform,
    autostart,
  } = await world.nix.evaluateSystem(flake.url, attribute, options);
  const disko =
    (await evaluateDisko(world.nix, flake.url, attribute, options)) ??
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
  return {
    flakeCluster,
    flake,
    derivation,
    toplevel,
    platform,
    disko,
    autostart: starting.map(({ name }) => name),
  };
}

export const needsKexec = ({ survey }: Pick<Installation, 'survey'>): boolean => !survey.isInstaller;

/** Alike for `uname -m` and for Nix's name of a platform. A 64-bit processor may well run a 32-bit system. */
const familyOf = (architecture: string): string =>
  architecture
    .replace(/-linux$/, '')
    .replace(/^(i.86|x86_64)$/, 'x86')
    .replace(/^(arm|aarch).*/, 'arm')
    .replace(/^(ppc|powerpc).*/, 'power')
    .replace(/^mips.*/, 'mips');

/** Refuses unless there will be a way in to the installer, and a way to tell the disks apart there. */
async function prepareKexec(
  context: Context,
  login: Login,
  system: PlannedSystem,
  survey: Survey,
): Promise<Login> {
  requireDistinctDisks(system.disko.devices, survey);
  await withLogin(context, login, (machine) => requireAccessAfterKexec(machine, login.key));
  return await loginAfterKexec(context, login, requireEnabled(context.world, login.host).port);
}

export async function observeInstallation(
  context: Context,
  login: Login,
  system: PlannedSystem,
  wanted: { phases?: string[]; retire?: string },
): Promise<Installation> {
  const { world } = context;
  const { host } = login;
  const config = requireEnabled(world, host);
  await checkInstallFiles(config);
  const survey = await withLogin(context, login, (machine) => surveyMachine(machine, system.disko.devices));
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
  const retirement = await requireUnused(world, host, survey, wanted.retire);
  if (familyOf(survey.architecture) !== familyOf(system.platform))
    throw new Refusal(
      `${host} is ${survey.architecture}, and its system in the flake is for ${system.platform}.`,
    );
  return {
    login,
    installer: await (needsKexec({ survey })
      ? prepareKexec(context, login, system, survey)
      : rootLoginBeside(context, login)),
    system,
    phases,
    survey,
    retirement,
    guests: findPhysical(world.config, host).machines.flatMap(({ isGuest, name }) => (isGuest ? name : [])),
    files: [
      ...(config.extraFiles ? ['extra files'] : []),
      ...(Object.keys(config.diskEncryptionKeys).length > 0 ? ['disk encryption keys'] : []),
    ],
  };
}
