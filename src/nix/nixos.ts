import { MINUTE, SECOND } from '../common/time.ts';
import type { SshClient } from '../ssh/client.ts';
import { disruptive, parseFields, type Script, sh } from '../ssh/shell.ts';
import { pointCurrentAt } from './microvm.ts';

const activate = (system: string, how: string): Script => sh`${system}/bin/switch-to-configuration ${how}`;

/** Nothing if the machine is not NixOS. */
export async function readCurrentSystem(machine: SshClient): Promise<string | undefined> {
  return (
    (
      await machine.output('Reading the current system', sh`readlink ${machine.paths.currentSystem} || true`)
    ).trim() || undefined
  );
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

/** NixOS's own account. A guest's unit can change for many reasons besides its runner, so nothing less will do. */
export async function dryActivate(machine: SshClient, system: string): Promise<DryRun> {
  return parseDryActivation(
    await machine.output('A dry activation', sh`${activate(system, 'dry-activate')} 2>&1`, {
      timeoutMs: 5 * MINUTE,
      stages: true,
    }),
  );
}

/**
 * A test activation. The new system is not made the one to boot, and a timer on the machine goes back to the
 * old one unless the new one is kept first. Whoever makes the folder `decided` decides.
 */
export class TestActivation {
  readonly #folder: string;
  readonly #timer: string;

  constructor(
    private readonly machine: SshClient,
    runId: string,
  ) {
    this.#folder = `${machine.paths.slipway}/trials/${runId}`;
    this.#timer = `slipway-revert-${runId}`;
  }

  /** `currents` are the guests' runners as they are now, which the old system's activation would overwrite. */
  arm(oldSystem: string, currents: Record<string, string>, afterMs: number): Script {
    const folder = this.#folder;
    const revert = Object.entries(currents).reduce(
      (script, [guest, runner]) => sh`${script}
        ${pointCurrentAt(this.machine, guest, runner)}`,
      sh`
        cd ${folder} || exit
        mkdir decided 2> /dev/null || { [ "$1" = now ] && rm kept 2> /dev/null; } || exit 0
        ${activate(oldSystem, 'test')} > revert.log 2>&1`,
    );
    return sh`
      if [ ! -e ${folder}/armed ]; then
        mkdir -p ${folder}
        printf '%s\n' ${revert.text} 'touch reverted' > ${folder}/revert
        systemd-run --unit=${this.#timer} --on-active=${Math.ceil(afterMs / SECOND)} --timer-property=AccuracySec=1s --setenv=PATH="$PATH" "$(command -v sh)" ${folder}/revert
        touch ${folder}/armed
      fi`;
  }

  begin(system: string): Script {
    return disruptive(sh`
      [ ! -d ${this.#folder}/decided ] || { echo 'the time for the test activation has run out'; exit 1; }
      ${activate(system, 'test')}`);
  }

  /** Fails if the timer came first. */
  keep(): Script {
    return sh`cd ${this.#folder}; mkdir decided 2> /dev/null || { echo 'the revert has fired'; exit 1; }; touch kept; ${this.#disarm()}`;
  }

  revertNow(): Script {
    return disruptive(
      sh`if [ -e ${this.#folder}/revert ]; then sh ${this.#folder}/revert now; ${this.#disarm()}; fi`,
    );
  }

  async read(): Promise<{ isArmed: boolean; hasFired: boolean; isReverted: boolean }> {
    const found = parseFields(
      await this.machine.output(
        'Reading the test activation',
        sh`for name in armed decided kept reverted; do [ ! -e ${this.#folder}/"$name" ] || echo "$name=yes"; done`,
      ),
    );
    return {
      isArmed: 'armed' in found,
      hasFired: 'decided' in found && !('kept' in found),
      isReverted: 'reverted' in found,
    };
  }

  #disarm(): Script {
    return sh`{ systemctl stop ${this.#timer}.timer 2> /dev/null || true; }`;
  }
}

export function makeBootDefault(machine: SshClient, system: string): Script {
  return sh`nix-env --profile ${machine.paths.systemProfile} --set ${system}; ${activate(system, 'boot')}`;
}

function endBoot(machine: SshClient, bootId: string, verb: string): Script {
  return disruptive(sh`[ "$(cat ${machine.paths.bootId})" != ${bootId} ] || systemctl ${verb}`);
}

export const reboot = (machine: SshClient, bootId: string): Script => endBoot(machine, bootId, 'reboot');
export const powerOff = (machine: SshClient, bootId: string): Script => endBoot(machine, bootId, 'poweroff');
