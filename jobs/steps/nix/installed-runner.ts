import { Refusal, raise } from '../../../src/common/errors.ts';
import { findGuest } from '../../../src/config/inventory.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { hasStorePath } from '../../../src/nix/nix.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import type { Context } from '../../world.ts';
import { ownFailureOf } from '../disruption/observe.ts';
import { checkNotRemoved } from './removed-nodes.ts';
import { observeReplacement, type Replacement } from './replace-runner.ts';

export const VERBS = { start: 'Start', restart: 'Restart', rollback: 'Roll back' } as const;

/** A restart on a runner that the host has already: the installed one, or for a rollback the one before. */
export async function observeRestart(
  context: Context,
  guest: string,
  action: keyof typeof VERBS,
): Promise<Replacement> {
  const { world } = context;
  await checkNotRemoved(world, guest, false);
  const host = world.ssh(findGuest(world.config, guest).host);
  const vm = await readMicrovm(host, guest);
  let runner =
    vm.current ??
    raise(
      new Refusal(`${guest} is not installed on ${host.name}.`, {
        details: [{ code: `/deploy guest:${guest}` }],
      }),
    );
  if (action === 'rollback') {
    const { runners = [] } = (await deploymentsOf(world.config, guest).read()) ?? {};
    const running = runners.findIndex((earlier) => earlier.runner === (vm.booted ?? vm.current));
    runner =
      runners[running + 1]?.runner ??
      raise(
        new Refusal(
          `Slipway knows of no earlier runner of ${guest}. Deploy an earlier commit with the ref option.`,
        ),
      );
  }
  if (!(await hasStorePath(host, runner)))
    throw new Refusal(`${runner} is no longer in ${host.name}'s store. Deploy ${guest} instead.`);
  const facts = await observeReplacement(context, guest, { runner, verb: VERBS[action] });
  return { ...facts, isCurrent: action === 'start' && vm.isRunning && !ownFailureOf(facts) };
}
