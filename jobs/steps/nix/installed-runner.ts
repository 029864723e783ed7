import { Refusal, raise } from '../../../src/common/errors.ts';
import { findGuest } from '../../../src/config/inventory.ts';
import { readMicrovm, readRootedRunners } from '../../../src/nix/microvm.ts';
import { hasStorePath } from '../../../src/nix/nix.ts';
import type { SshClient } from '../../../src/ssh/client.ts';
import { type Deployments, deploymentsOf } from '../../../src/state/deployments.ts';
import { UnreadableState } from '../../../src/state/state-file.ts';
import { deployGuest } from '../../problems/buttons.ts';
import type { Context, World } from '../../world.ts';
import { ownFailureOf } from '../disruption/observe.ts';
import { checkNotRemoved } from './removed-nodes.ts';
import { observeReplacement, type Replacement } from './replace-runner.ts';

export const VERBS = { start: 'Start', restart: 'Restart', rollback: 'Roll back' } as const;

/** The runner before the one that runs. */
export function runnerBefore({ runners, unproven }: Deployments, running: string): string | undefined {
  if (unproven?.runner === running) return unproven.replaces;
  return runners[runners.findIndex(({ runner }) => runner === running) + 1]?.runner;
}

/** By the guest's record, or if that is damaged or gone, by the GC roots on its host. */
async function wayBack(
  { config }: World,
  host: SshClient,
  guest: string,
  running: string,
): Promise<{ runner: string; warnings: string[] }> {
  const file = deploymentsOf(config, guest);
  const stored = await file.inspect();
  const history = stored instanceof UnreadableState ? undefined : stored;
  const rooted = history ? [] : await readRootedRunners(host, guest);
  const runner = runnerBefore(history ?? { runners: rooted.map((path) => ({ runner: path })) }, running);
  const problem = stored instanceof UnreadableState ? stored.message : `${file.path} is missing.`;
  if (!runner)
    throw new Refusal(
      `Slipway knows of no earlier runner of ${guest}. Deploy an earlier commit with the ref option.`,
      { details: stored instanceof UnreadableState ? [problem] : [] },
    );
  return {
    runner,
    warnings: history ? [] : [`${problem} The earlier runner is taken from the GC roots on ${host.name}.`],
  };
}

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
        details: [deployGuest(guest)],
      }),
    );
  let warnings: string[] = [];
  if (action === 'rollback') ({ runner, warnings } = await wayBack(world, host, guest, vm.booted ?? runner));
  if (!(await hasStorePath(host, runner)))
    throw new Refusal(`${runner} is no longer in ${host.name}'s store. Deploy ${guest} instead.`, {
      details: [deployGuest(guest)],
    });
  const facts = await observeReplacement(context, guest, { runner, verb: VERBS[action] });
  return {
    ...facts,
    warnings: [...warnings, ...facts.warnings],
    isCurrent: action === 'start' && vm.isRunning && !ownFailureOf(facts),
  };
}
