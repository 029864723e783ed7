import { messageOf } from '../../../src/common/errors.ts';
import { truncate } from '../../../src/common/format.ts';
import { type Memo, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Deployment, Deployments } from '../../../src/state/deployments.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import { UnreadableState } from '../../../src/state/state-file.ts';
import type { Step, StepContext, World } from '../../world.ts';

/** Each of them keeps its GC root on the host. */
const REMEMBERED = 5;
const FAILURES_REMEMBERED = 20;

/** Going back to an earlier runner forgets the ones after it, so that a second rollback goes further back. */
export function afterDeployment(
  history: Deployment[],
  now: Deployment,
  previous: string | undefined,
): Deployment[] {
  const known = previous && previous !== history[0]?.runner ? [{ runner: previous }, ...history] : history;
  const earlier = known.findIndex(({ runner }) => runner === now.runner);
  if (earlier < 0) return [now, ...known].slice(0, REMEMBERED);
  return [now.commit ? now : (known[earlier] ?? now), ...known.slice(earlier + 1)];
}

export function nameRelease({ commit = '', subject }: Pick<Deployment, 'commit' | 'subject'>): string {
  return subject ? `"${truncate(subject, 60)}" (${commit.slice(0, 7)})` : commit.slice(0, 7);
}

/** Nothing for a runner that no deploy or switch of Slipway's has put there. */
export function releaseOf(history: Deployments | undefined, runner: string | undefined): string | undefined {
  const deployment = history?.runners.find((one) => one.runner === runner);
  return deployment?.commit && nameRelease(deployment);
}

/** For what only informs a plan. A damaged file is reported where it is written. */
export const historyOf = ({ config }: World, machine: string): Promise<Deployments | undefined> =>
  deploymentsOf(config, machine).readIfIntact();

/** The runners that a rollback can go back to. Nothing if the record is damaged, and then any might be one. */
export async function goodRunnersOf({ config }: World, guest: string): Promise<string[] | undefined> {
  const history = await deploymentsOf(config, guest).inspect();
  if (history instanceof UnreadableState) return undefined;
  return [history?.runners.map(({ runner }) => runner) ?? [], history?.unproven?.replaces ?? []].flat();
}

export async function editHistory(
  { config }: World,
  machine: string,
  change: (history: Deployments) => Deployments,
): Promise<void> {
  const file = deploymentsOf(config, machine);
  await file.write(change({ runners: [], ...(await file.read()) }));
}

/** Makes a restart note the way back first, so that `/guest rollback` finds it even if the run is lost with Redis. */
export function notingWayBack(restart: Step, guest: string, runner: string, previous?: string): Step {
  return {
    ...restart,
    async act(step) {
      const { unproven } = (await deploymentsOf(step.world.config, guest).read()) ?? {};
      const replaces = unproven && unproven.runner === previous ? unproven.replaces : previous;
      const isNoted = unproven?.runner === runner && unproven.replaces === replaces;
      if (replaces && replaces !== runner && !isNoted)
        await editHistory(step.world, guest, (history) => ({ ...history, unproven: { runner, replaces } }));
      return await restart.act(step);
    },
  };
}

/** Set when one of a machine's gates has failed and the run went on. */
export const failedGate = (machine: string): Memo<true> => ({
  key: `failed-gate/${machine}`,
  isShared: true,
});

/** A runner that has been good before is not blamed for a gate. A record that can't be written must not hold up a rollback. */
export async function recordFailure(
  step: StepContext,
  guest: string,
  runner: string,
  reason: string,
): Promise<void> {
  await editHistory(step.world, guest, (history) => {
    if (history.runners.some((good) => good.runner === runner)) return history;
    const others = (history.failed ?? []).filter((failure) => failure.runner !== runner);
    const failure = { runner, at: Date.now(), reason: truncate(step.redact(reason), 160) };
    return { ...history, failed: [failure, ...others].slice(0, FAILURES_REMEMBERED) };
  }).catch((error) => step.say(`⚠️ That this runner failed could not be noted. ${messageOf(error)}`));
}

/**
 * The machine is well by now, so a record that can't be written is only a warning. Without `previous`, the machine's host
 * chose the runner, and the history of deploys stays as it is.
 */
export function recordDeployment(machine: string, now: Deployment, previous?: string): Step {
  // What a rollback leaves, or what never passed its gates, is no runner to go back to.
  const goodBefore = ({ runners, unproven }: Deployments): string | undefined => {
    if (runners[0]?.runner === now.runner || (!now.commit && previous !== now.runner)) return undefined;
    return unproven && unproven.runner === previous ? unproven.replaces : previous;
  };
  const passed = (history: Deployments): Deployments => ({
    runners:
      !previous && !now.commit && history.runners.some(({ runner }) => runner === now.runner)
        ? history.runners
        : afterDeployment(history.runners, { ...now, at: Date.now() }, goodBefore(history)),
    failed: history.failed?.filter(({ runner }) => runner !== now.runner),
  });
  return {
    id: 'record',
    title: 'Note the runner, for /guest rollback',
    effect: 'read',
    commits: true,
    async act(step) {
      if (step.recall(failedGate(machine))) return skipped();
      return await editHistory(step.world, machine, passed).then(
        () => skipped(),
        (error) => warned(messageOf(error)),
      );
    },
  };
}
