import { raise } from '../../../src/common/errors.ts';
import { allGuests } from '../../../src/config/inventory.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { removalOf } from '../../../src/state/removals.ts';
import type { Context, RunContext } from '../../world.ts';
import { askOnlyIfNew, termsOf, withPeersGate } from '../rolling.ts';
import { requireNotRemoved } from './removed-nodes.ts';
import {
  observeReplacement,
  type Replacement,
  replaceRunner,
  requireRecovered,
  restartOnRunner,
  touchesGuest,
  type Wanted,
} from './replace-runner.ts';
import { planReplacement } from './replacement-plan.ts';
import { explainRollback } from './rolled-back.ts';
import type { GuardOptions } from './versions.ts';

// One guest's turn in a rollout or an update.

export type Updated = Replacement & { stillFailing: string[] };

/** A guest that someone stopped stays so, unless the command names it. */
export async function chooseGuests(
  { world }: Context,
  cluster: string,
  guests?: string[],
): Promise<{ chosen: string[]; leftOut: string[] }> {
  const [chosen, leftOut]: [string[], string[]] = [[], []];
  for (const { name, node, host } of allGuests(world.config).filter(
    (guest) => guest.cluster === cluster && (guests?.includes(guest.name) ?? true),
  )) {
    if (await removalOf(world.config, cluster, node).read()) leftOut.push(`${name} was removed`);
    else if (!guests && (await readMicrovm(world.ssh(host), name)).isStopped)
      leftOut.push(`${name} is stopped`);
    else chosen.push(name);
  }
  return { chosen, leftOut };
}

/** The run may have waited for days since it chose its guests, with no lock. */
export async function observeTurn(
  context: Context,
  guest: string,
  wanted: Wanted,
  options?: GuardOptions,
): Promise<Replacement> {
  await requireNotRemoved(context.world, guest, 'this run would bring it back. Type the command again.');
  return await observeReplacement(context, guest, wanted, options);
}

/** `approved` are the terms of the run's one confirmation. */
export async function restartGuest(
  run: RunContext,
  id: string,
  guest: string,
  wanted: Wanted,
  approved: string[],
): Promise<Updated> {
  const { facts, steps } = await run
    .phase<Replacement>({
      id,
      async observe(context) {
        const seen = await observeTurn(context, guest, wanted);
        return await withPeersGate(context.world.cluster(seen.subject.cluster), seen);
      },
      touches: touchesGuest,
      plan: (seen) => askOnlyIfNew(planReplacement(seen), termsOf([seen]), approved),
      steps: wanted.build ? replaceRunner : restartOnRunner,
    })
    .catch((error) =>
      wanted.build ? explainRollback(run.world, guest, wanted.build.flake, error) : raise(error),
    );
  return { ...facts, stillFailing: await requireRecovered(run.world, facts, steps) };
}
