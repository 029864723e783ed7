import { hasNix } from '../../../src/nix/nix.ts';
import { buildPhase, flakeOf } from '../../steps/nix/build.ts';
import type { RunContext } from '../../world.ts';
import type { PlannedSystem } from './facts.ts';
import { type Login, withLogin } from './login.ts';

/**
 * Gets the system and disko's script into the bot's own store, so that nothing is left to build after the erase.
 * A machine that is its own builder does the work as it is now, if it has Nix.
 */
export async function buildBeforeErasing(
  run: RunContext,
  login: Login,
  system: PlannedSystem,
): Promise<void> {
  const name = login.host;
  const { buildOn, builders } = flakeOf(run.world, system.flakeCluster);
  const outputs = [
    { root: name, derivation: system.derivation, path: system.toplevel },
    { root: `${name}-disko`, derivation: system.disko.derivation, path: system.disko.script },
  ];
  await buildPhase(
    run,
    {
      name,
      cluster: system.flakeCluster,
      make: (context, options) =>
        withLogin(context, login, async (itself) => {
          const { nix } = context.world;
          const named = builders[system.platform];
          const other = named === undefined || named === name ? undefined : context.world.ssh(named);
          const isOwnBuilder = (buildOn === 'host' || named === name) && (await hasNix(itself));
          const builder = isOwnBuilder ? itself : other;
          for (const { root, derivation, path } of outputs) {
            await nix.build(root, derivation, builder, options);
            if (!builder) continue;
            await nix.copyFrom(builder, path, options);
            await nix.build(root, path, undefined, options);
          }
          return {};
        }),
    },
    system.flake,
  );
}
