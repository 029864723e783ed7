import { messageOf } from '../../../src/common/errors.ts';
import { truncate } from '../../../src/common/format.ts';
import { type Memo, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Deployment, Deployments } from '../../../src/state/deployments.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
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

/** For what only informs a plan. A damaged file is reported where it is written. */
export const historyOf = ({ config }: World, machine: string): Promise<Deployments | undefined> =>
  deploymentsOf(config, machine)
    .read()
    .catch(() => undefined);

/** The runners that have passed their gates, and that a rollback can go back to. */
export async function goodRunnersOf({ config }: World, guest: string): Promise<string[]> {
  return (await deploymentsOf(config, guest).read())?.runners.map(({ runner }) => runner) ?? [];
}

async function edit(
  { config }: World,
  machine: string,
  change: (history: Deployments) => Deployments,
): Promise<void> {
  const file = deploymentsOf(config, machine);
  await file.write(change({ runners: [], ...(await file.read()) }));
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
  await edit(step.world, guest, (history) => {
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
  const passed = ({ runners, failed, stoppedBy: _, stoppedAt: __, ...rest }: Deployments): Deployments => ({
    ...rest,
    runners:
      !previous && !now.commit && runners.some(({ runner }) => runner === now.runner)
        ? runners
        : afterDeployment(
            runners,
            { ...now, at: Date.now() },
            runners[0]?.runner === now.runner ? undefined : previous,
          ),
    failed: failed?.filter(({ runner }) => runner !== now.runner),
  });
  return {
    id: 'record',
    title: 'Note the runner, for /guest rollback',
    effect: 'read',
    commits: true,
    async act(step) {
      if (step.recall(failedGate(machine))) return skipped();
      return await edit(step.world, machine, passed).then(
        () => skipped(),
        (error) => warned(messageOf(error)),
      );
    },
  };
}
