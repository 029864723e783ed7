import { messageOf } from '../../../src/common/errors.ts';
import { skipped, warned } from '../../../src/runs/api/index.ts';
import type { Deployment } from '../../../src/state/deployments.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import type { Step, World } from '../../world.ts';

/** Each of them keeps its GC root on the host. */
const REMEMBERED = 5;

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

/** The runners that have passed their gates, and that a rollback can go back to. */
export async function goodRunnersOf({ config }: World, guest: string): Promise<string[]> {
  return (await deploymentsOf(config, guest).read())?.runners.map(({ runner }) => runner) ?? [];
}

/** The guest is well by now, so a record that can't be written is only a warning. */
export function recordDeployment(guest: string, now: Deployment, previous: string | undefined): Step {
  return {
    id: 'record',
    title: 'Note the runner, for /guest rollback',
    effect: 'read',
    commits: true,
    async act({ world }) {
      const file = deploymentsOf(world.config, guest);
      try {
        const { runners = [] } = (await file.read()) ?? {};
        await file.write({
          runners: afterDeployment(
            runners,
            { ...now, at: Date.now() },
            runners[0]?.runner === now.runner ? undefined : previous,
          ),
        });
        return skipped();
      } catch (error) {
        return warned(messageOf(error));
      }
    },
  };
}
