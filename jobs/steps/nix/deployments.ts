import { join } from 'node:path';
import { z } from 'zod';
import { messageOf } from '../../../src/common/errors.ts';
import { skipped, warned } from '../../../src/runs/api/runbook.ts';
import { StateFile } from '../../../src/state/state-file.ts';
import type { Step, World } from '../../world.ts';

const deployment = z.object({ runner: z.string(), commit: z.string().optional(), at: z.number().optional() });
type Deployment = z.output<typeof deployment>;

const deployments = z.object({
  /** Newest first. */
  runners: z.array(deployment),
  /** The run of `/guest stop` whose cordon the next start lifts. */
  stoppedBy: z.string().optional(),
});

/** As many as keep a GC root on the host. */
const REMEMBERED = 5;

export function deploymentsOf({ config }: World, guest: string): StateFile<z.output<typeof deployments>> {
  return new StateFile(join(config.stateDir, 'deployed', `${guest}.json`), deployments);
}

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

/** The guest is well by now, so a record that can't be written is only a warning. */
export function recordDeployment(guest: string, now: Deployment, previous: string | undefined): Step {
  return {
    id: 'record',
    title: 'Note the runner, for /guest rollback',
    effect: 'read',
    commits: true,
    async act({ world }) {
      const file = deploymentsOf(world, guest);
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
