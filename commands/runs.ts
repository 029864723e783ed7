import { runsCancel, runsList, runsPause, runsResume, runsShow } from '../jobs/runs/index.ts';
import { starts } from '../src/dispatch/command.ts';
import type { Run } from '../src/runs/api/index.ts';
import { hasEnded, standingOf, waitOf } from '../src/runs/api/index.ts';
import type { Command, Option } from './options.ts';

const rankOf = (run: Run): number => (waitOf(run) ? 0 : !hasEnded(run) ? 1 : run.dryRun ? 3 : 2);

function runOption(fits: (run: Run) => boolean): Option {
  return {
    name: 'id',
    description: "The run's id, as on its card",
    required: true,
    suggest: async ({ client }) =>
      (await client.store.recentChanges(50))
        .filter(fits)
        .sort((a, b) => rankOf(a) - rankOf(b))
        .map((run) => ({
          cluster: run.cluster,
          value: run.id,
          label: `${run.id} · ${run.title} · ${standingOf(run)}`,
        })),
  };
}

export const commands: Command[] = [
  {
    name: 'runs list',
    description: 'List the latest changing runs',
    role: 'viewer',
    docs: 'runs.md',
    options: [],
    action: starts(runsList, () => ({ input: {} })),
  },
  {
    name: 'runs show',
    description: "Show a run's steps and how it ended",
    role: 'viewer',
    docs: 'runs.md',
    options: [runOption(() => true)],
    action: starts(runsShow, (given) => ({ input: { id: given.text('id') } })),
  },
  {
    name: 'runs cancel',
    description: 'Stop a run, and put back what it has changed',
    role: 'operator',
    docs: 'runs.md',
    options: [runOption((run) => !hasEnded(run))],
    action: starts(runsCancel, (given) => ({ input: { id: given.text('id') } })),
  },
  ...(['pause', 'stop'] as const).map(
    (action): Command => ({
      name: `runs ${action}`,
      description: `Make a rollout, update or cluster reboot ${action} before its next machine`,
      role: 'operator',
      docs: 'runs.md',
      options: [runOption((run) => run.board !== undefined && !hasEnded(run))],
      action: starts(runsPause, (given) => ({ input: { id: given.text('id'), action } })),
    }),
  ),
  {
    name: 'runs resume',
    description: 'Carry on with a run that is paused, or needs attention',
    role: 'operator',
    docs: 'runs.md',
    options: [
      runOption(
        ({ state, prompt, pauseRequest }) =>
          state === 'needs-attention' ||
          (state === 'waiting' && pauseRequest !== undefined) ||
          prompt?.kind === 'lapsed',
      ),
    ],
    action: starts(runsResume, (given) => ({ input: { id: given.text('id') } })),
  },
];
