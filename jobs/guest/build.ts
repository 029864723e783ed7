import { z } from 'zod';
import { findGuest } from '../../src/config/inventory.ts';
import { readMicrovm } from '../../src/nix/microvm.ts';
import { hasStorePath } from '../../src/nix/nix.ts';
import { buildRunner, describeCommit, pinCommit } from '../steps/nix/build.ts';
import { diffAgainst, wantedFrom } from '../steps/nix/replace-runner.ts';
import { describeClosure } from '../steps/nix/replacement-plan.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ guest: z.string(), ref: z.string().optional() });

export const guestBuild: Runbook<z.output<typeof input>> = {
  name: 'guest-build',
  version: 1,
  kind: 'change',
  harmless: true,
  input,
  title: ({ guest }) => `Build ${guest}`,

  async run(run, { guest, ref }) {
    const { world } = run;
    const { cluster, host } = findGuest(world.config, guest);
    const pinned = await pinCommit(run, cluster, ref);
    const wanted = wantedFrom(await buildRunner(run, guest, pinned));
    const vm = await readMicrovm(world.ssh(host), guest);
    const installed = vm.booted ?? vm.current;
    const previous = installed && (await hasStorePath(world.ssh(host), installed)) ? installed : undefined;
    const diff = previous ? await diffAgainst(world, host, previous, wanted) : undefined;
    return {
      blocks: [
        describeCommit(pinned),
        ...(previous === wanted.runner
          ? [`${guest} has this very runner already.`]
          : describeClosure({ diff, previous, wanted, vm })),
        'Nothing was deployed.',
      ],
      result: { guest, commit: pinned.commit, runner: wanted.runner, changes: diff?.changes ?? [] },
    };
  },
};
