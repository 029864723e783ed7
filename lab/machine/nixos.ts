import { existsSync, mkdirSync, readFileSync, readlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { z } from 'zod';
import { pause, SECOND } from '../../src/common/time.ts';
import type { Site } from '../site.ts';
import type { Installation } from './installation.ts';
import type { LabMachine } from './machine.ts';
import { type MicrovmUnit, relink } from './microvm-unit.ts';
import type { Reply } from './systemd.ts';

const systemSchema = z.object({
  kind: z.string(),
  role: z.string(),
  joins: z.boolean(),
  guests: z.record(z.string(), z.object({ runner: z.string(), restartIfChanged: z.boolean() })),
});
type System = z.output<typeof systemSchema>;

/** A NixOS machine's activation, as microvm.nix's host module makes it behave, and `systemd-run`'s timers. */
export class Nixos {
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
    machine.simulate('lab-switch-to-configuration', ([system = '', action = '']) =>
      this.#switch(system, action),
    );
    machine.simulate('systemd-run', (args) => this.#armTimer(args));
  }

  /** At boot, the profile's system installs its own runners and starts its guests. Timers are gone. */
  async boot(): Promise<void> {
    for (const timer of this.#timers.values()) timer.abort();
    await this.#activate(this.#resolve(this.machine.paths.systemProfile), []);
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

  /** A guest's unit changes with the runner that is baked in, whatever the guest is running. */
  #changed(system: string): string[] {
    const [old, next] = [this.#read(readlinkSync(this.machine.paths.currentSystem)), this.#read(system)];
    return Object.entries(next.guests)
      .filter(
        ([guest, { runner, restartIfChanged }]) =>
          restartIfChanged &&
          runner !== old.guests[guest]?.runner &&
          this.guests.get(guest)?.properties().ActiveState === 'active',
      )
      .map(([guest]) => guest);
  }

  async #switch(system: string, action: string): Promise<Reply> {
    if (action === 'boot') return { code: 0 };
    const changed = this.#changed(system);
    if (action === 'dry-activate') {
      const units = changed.map((guest) => `microvm@${guest}.service`).join(', ');
      const lines = [
        units && `would stop the following units: ${units}`,
        'would activate the configuration...',
        units && `would start the following units: ${units}`,
      ];
      return { code: 0, stderr: `${lines.filter(Boolean).join('\n')}\n` };
    }
    if (action !== 'test' && action !== 'switch')
      return { code: 1, stderr: 'Usage: switch-to-configuration [switch|boot|test|dry-activate]\n' };
    await this.#activate(system, changed);
    return { code: 0, stderr: 'activating the configuration...\n' };
  }

  async #activate(system: string, restarting: string[]): Promise<void> {
    const { machine } = this;
    const { kind, guests, role, joins } = this.#read(system);
    mkdirSync(dirname(machine.paths.currentSystem), { recursive: true });
    relink(machine.paths.currentSystem, system);
    const wants = Object.keys(guests).map((guest) => `microvm@${guest}.service`);
    machine.systemd.units.set('microvms.target', {
      properties: () => ({ Wants: wants.join(' ') }),
      verbs: {},
    });
    // New connections are shut out, while an open one lives on, as behind a stateful firewall.
    machine.isUnreachable = kind === 'cuts-ssh';
    await this.installation?.activate({ role, joins });
    await Promise.all(
      Object.entries(guests).map(async ([guest, { runner }]) => {
        const unit = this.guests.get(guest);
        unit?.install(runner);
        await unit?.verbs[restarting.includes(guest) ? 'restart' : 'start']();
      }),
    );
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
