import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { pause, SECOND } from '../../src/common/time.ts';
import { sh } from '../../src/ssh/shell.ts';
import type { Site } from '../site.ts';
import type { Installation } from './installation.ts';
import type { LabMachine } from './machine.ts';
import { type MicrovmUnit, relink } from './microvm-unit.ts';
import { changedUnits, guestUnit, type System, stoppedWith, systemSchema, unitsOf } from './nixos-units.ts';
import type { Reply } from './systemd.ts';

/** A NixOS machine's activation, as microvm.nix's host module makes it behave, and `systemd-run`'s timers. */
export class Nixos {
  /** Start jobs go in no fixed order, so a changed guest may start before its install unit has run. */
  startsGuestsFirst = false;
  #ownUnits: string[] = [];
  readonly #timers = new Map<string, AbortController>();

  constructor(
    private readonly site: Site,
    private readonly machine: LabMachine,
    private readonly guests: ReadonlyMap<string, MicrovmUnit>,
    private readonly installation: Installation | undefined,
  ) {}

  get isInstalled(): boolean {
    return existsSync(this.machine.paths.systemProfile);
  }

  putOnMachine(): void {
    const { machine } = this;
    const [unlocked, lock] = [
      machine.path('bin/lab-switch-unlocked'),
      machine.path('run/nixos/switch-to-configuration.lock'),
    ];
    machine.simulate(
      'lab-switch-to-configuration',
      ([system = '', action = '']) => this.#switch(system, action),
      unlocked,
    );
    // A real lock, which is held for as long as the process lives, and which nobody waits for.
    const locking = sh`mkdir -p ${dirname(lock)}; exec 8>> ${lock}
      flock -n 8 || { echo 'Could not acquire lock' >&2; exit 11; }
      exec ${unlocked} "$@"`;
    writeFileSync(machine.path('bin/lab-switch-to-configuration'), `#!/bin/sh\n${locking.text}\n`, {
      mode: 0o755,
    });
    machine.simulate('systemd-run', (args) => this.#armTimer(args));
  }

  /** At boot, the profile's system installs its own runners and starts its guests. Timers are gone. */
  async boot(): Promise<void> {
    for (const timer of this.#timers.values()) timer.abort();
    const { systemProfile, currentSystem } = this.machine.paths;
    const system = this.#resolve(systemProfile);
    mkdirSync(dirname(currentSystem), { recursive: true });
    relink(join(dirname(currentSystem), 'booted-system'), system);
    await this.#activate(system, []);
  }

  #resolve(link: string): string {
    const target = readlinkSync(link);
    return target.startsWith('/') ? target : this.#resolve(join(dirname(link), target));
  }

  #read(system: string): System {
    return systemSchema.parse(
      JSON.parse(readFileSync(this.machine.path('nix/store', basename(system), 'lab.json'), 'utf8')),
    );
  }

  async #switch(system: string, action: string): Promise<Reply> {
    if (!['check', 'switch', 'boot', 'test', 'dry-activate'].includes(action))
      return { code: 1, stderr: 'Usage: switch-to-configuration [check|switch|boot|test|dry-activate]\n' };
    if (action === 'boot') return { code: 0 };
    const { systemd, paths } = this.machine;
    const [old, next] = [this.#read(readlinkSync(paths.currentSystem)), this.#read(system)];
    const changed = changedUnits(old, next).filter(
      (unit) => systemd.propertiesOf(unit).ActiveState === 'active',
    );
    if (action === 'dry-activate') {
      const lines = [
        changed.length > 0 && `would stop the following units: ${changed.join(', ')}`,
        'would activate the configuration...',
        changed.length > 0 && `would start the following units: ${changed.join(', ')}`,
      ];
      return { code: 0, stderr: `${lines.filter(Boolean).join('\n')}\n` };
    }
    const inhibitors = Object.entries(old.inhibitors).flatMap(([name, was]) =>
      (next.inhibitors[name] ?? was) === was ? [] : `${name} : ${was} -> ${next.inhibitors[name]}\n`,
    );
    if (inhibitors.length > 0) return { code: 1, stderr: `${inhibitors.join('')}Pre-switch checks failed\n` };
    if (action === 'check') return { code: 0 };

    const stopped = stoppedWith(old, changed);
    await Promise.all(
      [...this.guests].map(([guest, unit]) => stopped.has(guestUnit(guest)) && unit.stopWithItsParts()),
    );
    await systemd.systemctl(['reset-failed', '*']);
    await this.#activate(system, changed);
    if (next.kind === 'hangs') await once(this.site.stopping.signal, 'abort');
    return this.#outcome();
  }

  /** Any unit that is failed or restarting counts, whether or not the activation touched it. */
  #outcome(): Reply {
    const { systemd } = this.machine;
    const failed = [...systemd.units.keys()].filter((unit) =>
      ['failed', 'auto-restart'].includes(systemd.propertiesOf(unit).SubState ?? ''),
    );
    const lines = [
      'activating the configuration...',
      ...failed.map((unit) => `Failed to start ${unit}`),
      ...(failed.length > 0 ? [`warning: the following units failed: ${failed.join(', ')}`] : []),
    ];
    return { code: failed.length > 0 ? 4 : 0, stderr: `${lines.join('\n')}\n` };
  }

  /** Only the changed units and the targets are started, so a guest that stopped with another unit needs `autostart`. */
  async #activate(system: string, changed: string[]): Promise<void> {
    const { machine } = this;
    const described = this.#read(system);
    const { kind, guests, role, joins, k3s } = described;
    relink(machine.paths.currentSystem, system);
    this.#loadUnits(described);
    // New connections are shut out, while an open one lives on, as behind a stateful firewall.
    machine.isUnreachable = kind === 'cuts-ssh';
    await this.installation?.activate({ role, joins, k3s });
    if (kind === 'cuts-nodes') this.installation?.service.stopKubelet();
    await Promise.all(
      Object.entries(guests).map(async ([guest, { runner, autostart }]) => {
        const [unit, isChanged] = [this.guests.get(guest), changed.includes(guestUnit(guest))];
        unit?.setCutOff(kind === 'cuts-nodes');
        // A start that fails shows in the unit's state, and stops nothing else.
        const start = (): unknown => unit?.verbs.start().catch(() => undefined);
        if (isChanged && this.startsGuestsFirst) await start();
        unit?.install(runner);
        if (isChanged || autostart) await start();
      }),
    );
  }

  #loadUnits(system: System): void {
    const { systemd } = this.machine;
    const units = unitsOf(system);
    for (const name of this.#ownUnits) systemd.units.delete(name);
    this.#ownUnits = Object.keys(units);
    for (const [name, { fails, requiredBy, partOf }] of Object.entries(units)) {
      const state = (): string[] => {
        if (fails) return ['failed', 'failed'];
        return partOf && systemd.propertiesOf(partOf).ActiveState === 'inactive'
          ? ['inactive', 'dead']
          : ['active', 'exited'];
      };
      systemd.units.set(name, {
        properties() {
          const [ActiveState = '', SubState = ''] = state();
          return { ActiveState, SubState, RequiredBy: requiredBy.join(' ') };
        },
        verbs: {},
      });
    }
    const wants = Object.entries(system.guests).flatMap(([guest, { autostart }]) =>
      autostart ? guestUnit(guest) : [],
    );
    systemd.units.set('microvms.target', { properties: () => ({ Wants: wants.join(' ') }), verbs: {} });
  }

  #armTimer(args: string[]): Reply {
    const [, unit, seconds, path] =
      /^--unit=(\S+) --on-active=(\d+) --timer-property=AccuracySec=1s --setenv=PATH=(\S+)$/.exec(
        args.slice(0, 4).join(' '),
      ) ?? [];
    if (!unit) return { code: 1, stderr: `lab: systemd-run does not know "${args.join(' ')}"\n` };
    const { machine, site } = this;
    if (machine.systemd.units.has(`${unit}.timer`))
      return { code: 1, stderr: `Unit ${unit}.timer already exists.\n` };
    const timer = new AbortController();
    this.#timers.set(unit, timer);
    machine.systemd.units.set(`${unit}.timer`, {
      properties: () => ({ ActiveState: timer.signal.aborted ? 'inactive' : 'active' }),
      verbs: { stop: () => timer.abort() },
    });
    const signal = AbortSignal.any([timer.signal, site.stopping.signal]);
    void pause(Number(seconds) * SECOND, signal).then(() => {
      if (!signal.aborted)
        site.processes.start(`${machine.name}-timers`, [
          machine.path('bin/env'),
          '-i',
          `PATH=${path}`,
          ...args.slice(4),
        ]);
    });
    return { code: 0 };
  }
}
