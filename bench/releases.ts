import { randomUUID } from 'node:crypto';
import { chmod, readdir, rename, truncate, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { findOnPath } from '../lab/tools/find.ts';
import { hostsOf } from '../lab/topology.ts';
import type { Rig } from './rig.ts';

export interface Weight {
  /** Random bytes in the closure, which all guests share as they would share nixpkgs. */
  closureMb?: number;
  logMb?: number;
}

const PATH_MB = 25;

/** The lab's own flake, with each runner made to depend on what `weight.json` asks for. */
const flakeText = (system: string, toolPath: string): string => `{
  outputs = inputs@{ self }: let
    lab = (import ./lab.nix).outputs inputs;
    weight = builtins.fromJSON (builtins.readFile ./weight.json);
    make = name: script: derivation {
      inherit name;
      inherit (weight) salt;
      system = "${system}";
      builder = "/bin/sh";
      args = [ "-ec" script ];
      PATH = "${toolPath}";
    };
    ballast = builtins.genList (n: make "ballast\${toString n}" "head -c ${PATH_MB}000000 /dev/urandom > $out") weight.paths;
    line = "CC drivers/net/ethernet/example/module.o -O2 -Wall -Wextra -fno-strict-aliasing -I include/generated";
    weigh = runner: make runner.name ''
      yes '\${line}' | head -c \${toString weight.logBytes}
      cp -R \${runner} $out
      chmod u+w $out
      echo \${toString ballast} > $out/ballast
    '';
    weighed = name: machine: let inherit (machine.config) microvm; in
      if microvm ? declaredRunner
      then { config = machine.config // { microvm = microvm // { declaredRunner = weigh microvm.declaredRunner; }; }; }
      else machine;
  in { nixosConfigurations = builtins.mapAttrs weighed lab.nixosConfigurations; };
}
`;

/** Releases of a realistic size. Nothing of one has been built or copied before. */
export class Releases {
  private constructor(private readonly rig: Rig) {}

  static async prepare(rig: Rig): Promise<Releases> {
    const { dir, system } = rig.lab.flake;
    await rename(join(dir, 'flake.nix'), join(dir, 'lab.nix'));
    await writeFile(
      join(dir, 'flake.nix'),
      flakeText(system, dirname(findOnPath('head') ?? '/usr/bin/head')),
    );
    return new Releases(rig);
  }

  async publish(guests: string[], { closureMb = 0, logMb = 0 }: Weight): Promise<void> {
    const { flake } = this.rig.lab;
    await this.#dropBallast();
    const weight = { salt: randomUUID(), paths: Math.ceil(closureMb / PATH_MB), logBytes: logMb * 1e6 };
    await writeFile(join(flake.dir, 'weight.json'), JSON.stringify(weight));
    for (const guest of guests) await flake.release(guest, 'good');
  }

  /** Nothing reads an earlier round's, and it would fill the disk, and be flushed in the middle of a later one. */
  async #dropBallast(): Promise<void> {
    const { site, fleet } = this.rig.lab;
    const stores = hostsOf(site.topology).map((host) => fleet.machine(host).path('nix/store'));
    for (const store of [site.path('nix/store'), ...stores]) {
      for (const name of (await readdir(store)).filter((entry) => /-ballast\d+$/.test(entry))) {
        await chmod(join(store, name), 0o644);
        await truncate(join(store, name));
      }
    }
  }
}
