import { z } from 'zod';
import { listed } from '../src/common/blocks.ts';
import { Failure } from '../src/common/errors.ts';
import { done, hasChangedAnything, type Memo, skipped } from '../src/runs/api/index.ts';
import { freezeOf } from '../src/state/freezes.ts';
import * as buttons from './problems/buttons.ts';
import type { Runbook, RunContext, Step } from './world.ts';

const input = z.object({ cluster: z.string(), reason: z.string() });
type Input = z.output<typeof input>;

/** The file changes whole or not at all, so a failure leaves nothing for a person to attend to. */
async function store(
  run: RunContext,
  id: string,
  title: string,
  otherwise: string,
  act: Step['act'],
): Promise<void> {
  const problem: Memo<string> = { key: 'problem' };
  const step: Step = {
    id,
    title,
    effect: 'reversible',
    commits: true,
    async act(context) {
      try {
        const outcome = await act(context);
        await context.remember(problem, undefined);
        return outcome;
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        await context.remember(problem, error.message);
        return skipped();
      }
    },
  };
  const cause = (await run.phase({ id, observe: async () => null, steps: () => [step] })).recall(problem);
  if (cause) throw new Failure(`${otherwise}. ${cause}`);
}

export const freeze: Runbook<Input> = {
  name: 'freeze',
  version: 1,
  kind: 'change',
  harmless: true,
  input,
  title: () => 'Freeze changes',

  async run(run, { cluster, reason }) {
    await store(
      run,
      'freeze',
      `Freeze ${cluster}`,
      `The freeze of ${cluster} was not stored`,
      async (step) => {
        await freezeOf(step.world.config, cluster).write({
          by: step.requester.name,
          at: new Date().toISOString(),
          reason: step.redact(reason),
        });
        return done(`Froze ${cluster}`);
      },
    );
    const underWay = (await run.world.client.store.activeRuns()).filter(
      (other) =>
        other.scope.clusters.includes(cluster) && other.id !== run.runId && hasChangedAnything(other),
    );
    const carryingOn = underWay
      .flatMap(({ phases }) => phases.flatMap(({ status, steps }) => (status === 'running' ? steps : [])))
      .flatMap(({ status, carriesOn }) => (status === 'started' && carriesOn) || []);
    return {
      blocks: [
        `${cluster} is frozen: ${reason}`,
        'New changes are refused until an admin unfreezes it.',
        buttons.unfreeze(cluster),
        ...listed(
          'These pause before their next change. A rollback, or irreversible steps already begun, will finish:',
          underWay.map(({ id, title }) => `${title} (run ${id})`),
        ),
        ...carryingOn.map((what) => `⚠️ ${what}`),
      ],
      result: { cluster, frozen: true, reason },
    };
  },
};

export const unfreeze: Runbook<Input> = {
  name: 'unfreeze',
  version: 1,
  kind: 'change',
  harmless: true,
  input,
  title: () => 'Allow changes',

  async run(run, { cluster, reason }) {
    await store(run, 'unfreeze', `Unfreeze ${cluster}`, `${cluster} is still frozen`, async ({ world }) => {
      const file = freezeOf(world.config, cluster);
      if (!(await file.inspect())) return skipped('already so');
      await file.remove();
      return done(`Unfroze ${cluster}`);
    });
    return {
      blocks: [`${cluster} is not frozen${reason ? `: ${reason}` : '.'}`],
      result: { cluster, frozen: false, reason },
    };
  },
};
