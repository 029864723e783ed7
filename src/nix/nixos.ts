import { dirname } from 'node:path/posix';
import { z } from 'zod';
import { MINUTE } from '../common/time.ts';
import type { SshClient } from '../ssh/client.ts';
import { disruptive, type Script, sh } from '../ssh/shell.ts';
import { type ClosureDiff, type Versions, versionsIn } from './closure.ts';
import { guestsAmong, withDependents } from './units.ts';

export const switchTo = (system: string, action: string): Script =>
  sh`${system}/bin/switch-to-configuration ${action}`;

/** Nothing if the machine is not NixOS. */
export async function readCurrentSystem(machine: SshClient): Promise<string | undefined> {
  return (
    (
      await machine.output('Reading the current system', sh`readlink ${machine.paths.currentSystem} || true`)
    ).trim() || undefined
  );
}

/** The system that the machine boots, which need not be the one that it runs. Nothing if it has no profile. */
export async function readSystemProfile(machine: SshClient): Promise<string | undefined> {
  const script = sh`readlink -e ${machine.paths.systemProfile} || true`;
  return (await machine.output('Reading the system profile', script)).trim() || undefined;
}

/** What only a boot replaces. NixOS's own auto-upgrade reboots for the same three. */
const BOOT_FILES = ['kernel', 'initrd', 'kernel-modules'];

/** By the systems' own links, since a host's closure also has the kernels of its guests. */
export async function compareWithBooted(
  machine: SshClient,
  system: string,
): Promise<{ needsReboot: boolean; versions: ClosureDiff['versions'] }> {
  const { currentSystem } = machine.paths;
  const links = (booted: string, running: string): Promise<string[]> =>
    machine
      .output(
        "Reading a system's kernel",
        sh`for link in ${[...BOOT_FILES.map((file) => `${booted}/${file}`), `${running}/systemd`]}; do readlink "$link" || echo; done`,
      )
      .then((output) => output.split('\n'));
  const [from, to] = await Promise.all([
    links(`${dirname(currentSystem)}/booted-system`, currentSystem),
    links(system, system),
  ]);
  const versionsOf = ([kernel = '', , , systemd = '']: string[]): Versions =>
    versionsIn([dirname(kernel), systemd]);
  return {
    needsReboot: BOOT_FILES.some((_, index) => from[index] && from[index] !== to[index]),
    versions: { from: versionsOf(from), to: versionsOf(to) },
  };
}

export interface GuestsAtBoot {
  autostart: string[];
  /** The runner that each guest's `current` is pointed at, if it is. */
  bakedRunners: Record<string, string | undefined>;
}

/** What a system that is not active would do with its guests at boot, from its own unit files. */
export async function readGuestsAtBoot(
  machine: SshClient,
  system: string,
  guests: string[],
): Promise<GuestsAtBoot> {
  const output = await machine.output(
    "Reading a system's units",
    sh`
      cd ${system}/etc/systemd/system || exit
      if [ -e microvms.target ]; then sed -n '/^Wants=/p' microvms.target; fi
      for guest in ${guests}; do
        unit="install-microvm-$guest.service"
        # With updateFlake, the unit only runs while the guest's folder is missing.
        if [ ! -e "$unit" ] || grep -q '^ConditionPathExists=!' "$unit"; then continue; fi
        script=$(sed -n 's/^ExecStart=\([^ ]*\).*/\1/p' "$unit" | tail -n 1)
        echo "baked $guest $(sed -n 's/^ *ln -sTf \([^ ]*\) current$/\1/p' "$script")"
      done`,
  );
  return {
    autostart: guestsAmong(
      [...output.matchAll(/^Wants=(.*)$/gm)].flatMap(([, units = '']) => units.split(' ')),
    ),
    bakedRunners: Object.fromEntries(
      [...output.matchAll(/^baked (\S+) (\S+)$/gm)].map(([, guest, runner]) => [guest, runner]),
    ),
  };
}

/** As NixOS does, this takes a file that is missing or is no JSON to be empty. */
function parseInhibitors(text: string): Record<string, string> {
  try {
    return z.record(z.string(), z.string()).parse(JSON.parse(text));
  } catch {
    return {};
  }
}

/** Only an inhibitor that both systems have can stand in the way. */
export function changedInhibitors(from: string, to: string): string[] {
  const next = new Map(Object.entries(parseInhibitors(to)));
  return Object.entries(parseInhibitors(from)).flatMap(([name, was]) =>
    (next.get(name) ?? was) === was ? [] : `${name}: ${was} → ${next.get(name)}`,
  );
}

/** The changes for which NixOS refuses to activate `system` on the running machine. */
export async function readChangedInhibitors(machine: SshClient, system: string): Promise<string[]> {
  const read = (from: string): Promise<string> =>
    machine.output(
      'Reading the switch inhibitors',
      sh`if [ -e ${from}/switch-inhibitors ]; then cat ${from}/switch-inhibitors; fi`,
    );
  return changedInhibitors(...(await Promise.all([read(machine.paths.currentSystem), read(system)])));
}

export interface DryRun {
  restarts: string[];
  /** Stopped, and not started again. */
  stops: string[];
}

export function parseDryActivation(output: string): DryRun {
  const units = (verb: string): string[] =>
    new RegExp(`^would ${verb} the following units: (.*)$`, 'm').exec(output)?.[1]?.split(', ') ?? [];
  const [stopped, started] = [units('stop'), units('start')];
  return {
    restarts: [...units('restart'), ...stopped.filter((unit) => started.includes(unit))],
    stops: stopped.filter((unit) => !started.includes(unit)),
  };
}

/** Guests, by what an activation does to their own units. */
export interface GuestChanges extends DryRun {
  /** Those, and the ones that go down with a unit which they require. Any of them may be stopped already. */
  goDown: string[];
}

/**
 * NixOS's own account, since a guest's unit can change for many reasons besides its runner. It lists only changed
 * units, so systemd is asked what goes down with them. `isRevert` is for the system that ran until just now.
 */
export async function dryActivate(
  machine: SshClient,
  system: string,
  { isRevert = false } = {},
): Promise<GuestChanges> {
  const { restarts, stops } = parseDryActivation(
    await machine.output(
      'A dry activation',
      sh`STC_DISPLAY_ALL_UNITS=1 NIXOS_NO_CHECK=${Number(isRevert)} ${switchTo(system, 'dry-activate')} 2>&1`,
      { timeoutMs: 5 * MINUTE, stages: !isRevert },
    ),
  );
  return {
    restarts: guestsAmong(restarts),
    stops: guestsAmong(stops),
    goDown: guestsAmong(await withDependents(machine, [...restarts, ...stops])),
  };
}

export function makeBootDefault(machine: SshClient, system: string): Script {
  return sh`nix-env --profile ${machine.paths.systemProfile} --set ${system}; ${switchTo(system, 'boot')}`;
}

function endBoot(machine: SshClient, bootId: string, verb: string): Script {
  return disruptive(sh`[ "$(cat ${machine.paths.bootId})" != ${bootId} ] || systemctl ${verb}`);
}

export const reboot = (machine: SshClient, bootId: string): Script => endBoot(machine, bootId, 'reboot');
export const powerOff = (machine: SshClient, bootId: string): Script => endBoot(machine, bootId, 'poweroff');
