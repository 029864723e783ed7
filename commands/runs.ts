import { runsCancel, runsHold, runsList, runsResume, runsShow } from '../jobs/runs/index.ts';
import { starting } from '../src/dispatch/command.ts';
import { hasEnded, type Run } from '../src/runs/api/record.ts';
import type { Command, Option } from './options.ts';

function runOption(fits: (run: Run) => boolean): Option {
  return {
    name: 'id',
    description: "The run's id, as on its card",
    required: true,
    suggest: async ({ client }) =>
      (await client.store.recentChanges(50)).filter(fits).map(({ id, title, state, cluster }) => ({
        cluster,
        value: id,
        label: `${id} · ${title} · ${state}`,
      })),
  };
}

export const runsCommands: Command[] = [
  {
    name: 'runs list',
    description: 'List the latest changing runs',
    role: 'viewer',
    options: [],
    start: () => starting(runsList, {}),
  },
  {
    name: 'runs show',
    description: "Show a run's steps and how it ended",
    role: 'viewer',
    options: [runOption(() => true)],
    start: (given) => starting(runsShow, { id: given.text('id') }),
  },
  {
    name: 'runs cancel',
    description: 'Stop a run, and put back what it has changed',
    role: 'operator',
    options: [runOption((run) => !hasEnded(run))],
    start: (given) => starting(runsCancel, { id: given.text('id') }),
  },
  ...(['pause', 'stop'] as const).map(
    (wish): Command => ({
      name: `runs ${wish}`,
      description: `Make a rollout or a cluster reboot ${wish} before its next machine`,
      role: 'operator',
      options: [runOption((run) => run.board !== undefined && !hasEnded(run))],
      start: (given) => starting(runsHold, { id: given.text('id'), wish }),
    }),
  ),
  {
    name: 'runs resume',
    description: 'Carry on with a run that is paused, or needs attention',
    role: 'operator',
    options: [
      runOption(
        ({ state, prompt, hold }) =>
          state === 'needs-attention' ||
          (state === 'waiting' && hold !== undefined) ||
          prompt?.kind === 'lapsed',
      ),
    ],
    start: (given) => starting(runsResume, { id: given.text('id') }),
  },
];
