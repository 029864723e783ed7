import { z } from 'zod';
import { listed } from '../src/common/blocks.ts';
import { done, hasChangedAnything } from '../src/runs/api/index.ts';
import { freezeOf } from '../src/state/freezes.ts';
import type { Runbook, Step } from './world.ts';

const input = z.object({ cluster: z.string(), reason: z.string() });
type Input = z.output<typeof input>;

export const freeze: Runbook<Input> = {
  name: 'freeze',
  version: 1,
  kind: 'change',
  harmless: true,
  input,
  title: () => 'Freeze changes',

  async run(run, { cluster, reason }) {
    const step: Step = {
      id: 'freeze',
      title: `Freeze ${cluster}`,
      effect: 'reversible',
      commits: true,
      async act({ world, requester, redact }) {
        await freezeOf(world.config, cluster).write({
          by: requester.name,
          at: new Date().toISOString(),
          reason: redact(reason),
        });
        return done(`Froze ${cluster}`);
      },
    };
    await run.phase({ id: 'freeze', observe: async () => null, steps: () => [step] });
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
        'New changes are refused until an admin types /unfreeze.',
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
    const step: Step = {
      id: 'unfreeze',
      title: `Unfreeze ${cluster}`,
      effect: 'reversible',
      commits: true,
      isDone: async ({ world }) => (await freezeOf(world.config, cluster).read()) === undefined,
      async act({ world }) {
        await freezeOf(world.config, cluster).remove();
        return done(`Unfroze ${cluster}`);
      },
    };
    await run.phase({ id: 'unfreeze', observe: async () => null, steps: () => [step] });
    return {
      blocks: [`${cluster} is not frozen${reason ? `: ${reason}` : '.'}`],
      result: { cluster, frozen: false, reason },
    };
  },
};
