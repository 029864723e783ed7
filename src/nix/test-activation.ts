import type { ProgramResult } from '../common/program.ts';
import { SECOND } from '../common/time.ts';
import type { SshClient } from '../ssh/client.ts';
import { disruptive, parseFields, type Script, sh } from '../ssh/shell.ts';
import { pointCurrentAt } from './microvm.ts';
import { switchTo } from './nixos.ts';

const KILL_AFTER_S = 10;
const HEARTBEAT_TIMEOUT_MS = 10 * SECOND;
/** `switch-to-configuration` exits with this if the system is active, but some unit is not well. */
const UNITS_FAILED = 4;
/** That exit code hides this failure's own. */
const SCRIPT_FAILED = 'Failed to run activate script';
/** In seconds. Unlike the time of day, it can't jump when an activation restarts the time service. */
const UPTIME = sh`$(sed 's/\..*//' /proc/uptime)`;

const seconds = (ms: number): number => Math.ceil(ms / SECOND);

/** NixOS would wait for a unit for ever, holding the lock that a revert needs. */
const activate = (system: string, limitMs: number): Script =>
  sh`timeout -k ${KILL_AFTER_S} ${seconds(limitMs)} ${switchTo(system, 'test')}`;

/** How `timeout` ends, after its first signal or its second. */
export const wasTimedOut = ({ code }: ProgramResult): boolean => code === 124 || code === 137;

/** The system units that an activation blames. Nothing if more than units went wrong. */
export function failedUnitsOf({
  code,
  stdout,
}: Pick<ProgramResult, 'code' | 'stdout'>): string[] | undefined {
  if (code === 0) return [];
  if (code !== UNITS_FAILED || stdout.split('\n').includes(SCRIPT_FAILED)) return undefined;
  const failed = /^warning: the following units failed: (.*)$/m.exec(stdout)?.[1]?.split(', ') ?? [];
  const jobs = [...stdout.matchAll(/^Failed to (?:start|restart|reload|stop) (\S+\.[a-z]+)(?::|$)/gm)];
  return [...new Set([...failed, ...jobs.map(([, unit = '']) => unit)])];
}

export interface TestActivationState {
  isArmed: boolean;
  /** A revert has begun, by the timer or by Slipway. */
  hasFired: boolean;
  isReverting: boolean;
  /** The old system was seen to be active again. */
  isReverted: boolean;
}

/**
 * A test activation. The new system is not made the one to boot, and a timer on the machine goes back to the
 * old one once Slipway's heartbeats have ceased, unless the new one is kept first. Whoever makes the folder `decided`
 * decides.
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
  arm(oldSystem: string, currents: Record<string, string>, afterMs: number, limitMs: number): Script {
    const folder = this.#folder;
    return sh`
      if [ ! -e ${folder}/armed ]; then
        mkdir -p ${folder}
        printf '%s\n' ${this.#revert(oldSystem, currents, afterMs, limitMs).text} > ${folder}/revert
        ${this.#noteHeartbeat()}
        systemd-run --unit=${this.#timer} --on-active=${seconds(afterMs)} --timer-property=AccuracySec=1s --setenv=PATH="$PATH" "$(command -v sh)" ${folder}/revert
        touch ${folder}/armed
      fi`;
  }

  /** A guest may start before its install unit has run, so each `current` is pointed at its new runner first. */
  begin(system: string, runners: Record<string, string>, limitMs: number): Script {
    return disruptive(sh`
      [ ! -d ${this.#folder}/decided ] || { echo 'the time for the test activation has run out'; exit 1; }
      ${this.#pointAt(runners)}
      ${activate(system, limitMs)}`);
  }

  /** Starts the timer's wait afresh. It takes no lock, so that it gets through beside a long change. */
  async sendHeartbeat(): Promise<void> {
    await this.machine.output(
      'Postponing the revert',
      sh`if [ -e ${this.#folder}/armed ]; then ${this.#noteHeartbeat()}; fi`,
      { timeoutMs: HEARTBEAT_TIMEOUT_MS },
    );
  }

  /** Fails if the timer came first. */
  keep(): Script {
    return sh`cd ${this.#folder}; mkdir decided 2> /dev/null || { echo 'the revert has fired'; exit 1; }; touch kept; ${this.#disarm()}`;
  }

  /** Fails, with the activation's output, unless the old system is back. */
  revertNow(): Script {
    return disruptive(sh`
      cd ${this.#folder}
      ${this.#disarm()}
      sh revert now || { cat revert.log; exit 1; }`);
  }

  async read(): Promise<TestActivationState> {
    const found = parseFields(
      await this.machine.output(
        'Reading the test activation',
        sh`
          cd ${this.#folder} 2> /dev/null || exit 0
          [ ! -e lock ] || flock -n lock true || echo reverting=yes
          for name in armed decided kept reverted; do [ ! -e "$name" ] || echo "$name=yes"; done`,
      ),
    );
    return {
      isArmed: 'armed' in found,
      hasFired: 'decided' in found && !('kept' in found),
      isReverting: 'reverting' in found,
      isReverted: 'reverted' in found,
    };
  }

  /** The timer runs it with no argument. With `now` it does not wait, and goes ahead whatever was decided. */
  #revert(oldSystem: string, currents: Record<string, string>, afterMs: number, limitMs: number): Script {
    const { run, currentSystem } = this.machine.paths;
    return sh`
      cd ${this.#folder} || exit
      while [ "$1" != now ] && [ ! -d decided ] && [ $((${UPTIME} - $(cat heartbeat))) -lt ${seconds(afterMs)} ]; do sleep 1; done
      exec 9> lock
      flock 9
      mkdir decided 2> /dev/null || [ "$1" = now ] || exit 0
      [ ! -e reverted ] || exit 0
      rm -f kept
      exec > revert.log 2>&1
      flock -w ${seconds(limitMs) + KILL_AFTER_S} ${run}/nixos/switch-to-configuration.lock true
      ${this.#pointAt(currents)}
      NIXOS_NO_CHECK=1 ${activate(oldSystem, limitMs)} 9>&-
      code=$?
      ${this.#pointAt(currents)}
      [ $code = 0 ] || [ $code = ${UNITS_FAILED} ] || { echo "The activation exited $code"; exit 1; }
      ! grep -qx ${SCRIPT_FAILED} revert.log && [ "$(readlink ${currentSystem})" = ${oldSystem} ] && touch reverted`;
  }

  #pointAt(runners: Record<string, string>): Script {
    return Object.entries(runners).reduce(
      (script, [guest, runner]) => sh`${script}
      ${pointCurrentAt(this.machine, guest, runner)}`,
      sh``,
    );
  }

  #noteHeartbeat(): Script {
    const file = `${this.#folder}/heartbeat`;
    return sh`echo ${UPTIME} > ${file}.$$; mv ${file}.$$ ${file}`;
  }

  #disarm(): Script {
    return sh`{ systemctl stop ${this.#timer}.timer 2> /dev/null || true; }`;
  }
}
