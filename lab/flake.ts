import { mkdir, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import pLimit from 'p-limit';
import { z } from 'zod';
import { pickName } from '../src/common/names.ts';
import { flakeText, NIX_SYSTEM } from './flake-text.ts';
import type { Site } from './site.ts';
import { findOnPath } from './tools/find.ts';
import { nixosMachinesOf } from './topology.ts';

/**
 * `broken` boots and is never Ready, `crashing` never boots, `no-pods` is Ready but starts no container,
 * `learner` joins etcd and is not promoted, and `unbuildable` fails to build.
 * The rest are for a NixOS machine. Under `cuts-ssh` no new connection gets through, under `cuts-nodes` no kubelet
 * on it reaches the API, and the activation of `hangs` waits for ever on a unit.
 */
export const releaseKind = z.enum([
  'good',
  'broken',
  'crashing',
  'no-pods',
  'learner',
  'unbuildable',
  'cuts-ssh',
  'cuts-nodes',
  'hangs',
]);

/** What a guest's system says about how it behaves once booted. */
export interface GuestSystem {
  role: string;
  version: number;
  kind: z.output<typeof releaseKind>;
  joins: boolean;
  /** The version of k3s or RKE2. Without it, the package's follows `version`, and the kubelet says 1.34.3. */
  k3s?: string;
  /** The host whose system has it baked in. */
  host?: string;
  restartIfChanged: boolean;
  autostart: boolean;
}

/** What a NixOS machine's own system says. */
export interface HostSystem extends Pick<GuestSystem, 'kind' | 'version' | 'role' | 'joins' | 'k3s'> {
  kernel: string;
  /** `system.switch.inhibitors`. */
  inhibitors: Record<string, string>;
  /** Units of its own, and overrides of microvm.nix's. A unit changes with its `version`. */
  units: Record<string, { version?: number; fails?: boolean; requiredBy?: string[] }>;
}

/** The lab's flake in git, and real Nix with no /nix: one store path for all, and a store folder for each machine. */
export class LabFlake {
  readonly dir: string;
  readonly system = NIX_SYSTEM;
  readonly #guests: Record<string, GuestSystem>;
  readonly #machines: Record<string, HostSystem>;
  readonly #oneAtATime = pLimit(1);

  constructor(private readonly site: Site) {
    this.dir = site.path('flake');
    const guests = site.topology.nodes.filter(({ host }) => host);
    this.#machines = Object.fromEntries(
      nixosMachinesOf(site.topology).map((name) => {
        const { role = 'none' } =
          site.topology.nodes.find((node) => node.name === name && node.isNixos) ?? {};
        return [
          name,
          {
            kind: 'good',
            version: 1,
            role,
            joins: true,
            k3s: site.topology.k3s,
            kernel: '6.12.60',
            inhibitors: { 'dbus-implementation': 'dbus' },
            units: {},
          },
        ];
      }),
    );
    const founder = guests.find(({ role }) => role === 'server');
    this.#guests = Object.fromEntries(
      guests.map((guest) => [
        guest.name,
        {
          role: guest.role,
          version: 1,
          kind: 'good',
          joins: guest !== founder,
          k3s: site.topology.k3s,
          host: guest.isAbsent ? undefined : guest.host,
          restartIfChanged: true,
          autostart: true,
        },
      ]),
    );
  }

  get guestNames(): string[] {
    return Object.keys(this.#guests);
  }

  /** For Nix on the bot's machine, or with `machineDir`, on a lab machine. */
  environment(machineDir?: string): Record<string, string> {
    const root = machineDir ?? this.site.dir;
    return {
      NIX_CONF_DIR: this.site.path('nix/etc'),
      NIX_USER_CONF_FILES: '',
      NIX_STORE_DIR: this.site.path('nix/store'),
      NIX_STATE_DIR: `${root}/nix/var/nix`,
      NIX_LOG_DIR: `${root}/nix/var/log`,
      NIX_REMOTE: machineDir ? this.storeOf(machineDir) : 'local',
      XDG_CACHE_HOME: `${root}/nix/cache`,
    };
  }

  storeOf(machineDir: string): string {
    return `local?real=${machineDir}/nix/store&state=${machineDir}/nix/var/nix&log=${machineDir}/nix/var/log`;
  }

  async create(): Promise<void> {
    const { site } = this;
    for (const folder of [this.dir, site.path('nix/etc')]) await mkdir(folder, { recursive: true });
    await writeFile(site.path('nix/etc/registry.json'), '{"version":2,"flakes":[]}');
    const settings = [
      'substituters =',
      'build-users-group =',
      'sandbox = false',
      // A machine's store is not at its store path, so Nix builds there in a chroot whatever `sandbox` says.
      'sandbox-paths = /bin /usr /lib? /lib64? /nix/store?',
      `flake-registry = ${site.path('nix/etc/registry.json')}`,
    ];
    await writeFile(site.path('nix/etc/nix.conf'), `${settings.join('\n')}\n`);
    await writeFile(
      `${this.dir}/flake.nix`,
      flakeText(dirname(findOnPath('mkdir') ?? '/usr/bin/mkdir'), site.program),
    );
    await this.git('init', '--quiet', '--initial-branch=main');
    await this.#commit('Define the guests');
  }

  /** Commits a new version of a guest or of a NixOS machine, and returns the commit. */
  release(
    guest: string,
    kind: GuestSystem['kind'],
    changes: Partial<GuestSystem & HostSystem> = {},
  ): Promise<string> {
    const name = pickName('guest', guest, [...this.guestNames, ...Object.keys(this.#machines)]);
    return this.#oneAtATime(() => {
      const system = (this.#guests[name] ?? this.#machines[name]) as GuestSystem;
      Object.assign(system, { kind, version: system.version + 1 }, changes);
      return this.#commit(
        name in this.#guests
          ? `Update k3s on ${name} to ${system.k3s ?? `1.34.${system.version}`}`
          : `Update ${name}`,
      );
    });
  }

  /** Builds the guests' runners in the bot's store, in the order given. */
  async build(guests: string[]): Promise<string[]> {
    if (guests.length === 0) return [];
    const targets = guests.map(
      (guest) => `git+file://${this.dir}#nixosConfigurations.${guest}.config.microvm.declaredRunner`,
    );
    const built = z
      .array(z.object({ outputs: z.object({ out: z.string() }) }))
      .parse(JSON.parse(await this.nix('build', '--json', '--no-link', ...targets)));
    return guests.map(
      (guest) => built.find(({ outputs }) => outputs.out.endsWith(`-qemu-${guest}`))?.outputs.out ?? '',
    );
  }

  async buildSystem(machine: string): Promise<string> {
    const [{ outputs }] = z
      .tuple([z.object({ outputs: z.object({ out: z.string() }) })])
      .parse(
        JSON.parse(
          await this.nix(
            'build',
            '--json',
            '--no-link',
            `git+file://${this.dir}#nixosConfigurations.${machine}.config.system.build.toplevel`,
          ),
        ),
      );
    return outputs.out;
  }

  nix(...args: string[]): Promise<string> {
    return this.site.run(
      [this.site.tool('nix'), '--extra-experimental-features', 'nix-command flakes', ...args],
      { env: this.environment() },
    );
  }

  git(...args: string[]): Promise<string> {
    const env = { GIT_CONFIG_GLOBAL: '/dev/null', GIT_CONFIG_NOSYSTEM: '1' };
    return this.site.run(['git', '-c', 'user.name=lab', '-c', 'user.email=lab@localhost', ...args], {
      cwd: this.dir,
      env,
    });
  }

  async #commit(message: string): Promise<string> {
    await writeFile(`${this.dir}/guests.json`, JSON.stringify(this.#guests, null, 2));
    await writeFile(`${this.dir}/machines.json`, JSON.stringify(this.#machines, null, 2));
    await this.git('add', '--all');
    await this.git('commit', '--quiet', '--message', message);
    return (await this.git('rev-parse', 'HEAD')).trim();
  }
}
