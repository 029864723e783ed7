import { z } from 'zod';
import { type Block, listed } from '../../src/common/blocks.ts';
import { Refusal, raise, UsageError } from '../../src/common/errors.ts';
import { formatDuration } from '../../src/common/format.ts';
import { normalise } from '../../src/common/names.ts';
import { holds } from '../../src/policy/roles.ts';
import type { Run } from '../../src/runs/api/index.ts';
import { hasEnded, STATE_MARKS, stepLine, UnreadableRun } from '../../src/runs/api/index.ts';
import { LOST } from '../../src/state/run-index.ts';
import type { Runbook } from '../world.ts';
import { saveTimeline, timelineOf } from './timeline.ts';

const oneRun = z.object({ id: z.string() });
type OneRun = z.output<typeof oneRun>;

const MOST_LISTED = 100;
const MOST_SHOWN = 10;

function summaryOf(run: Run): object {
  const { id, command, state, cluster = null, createdAt } = run;
  return {
    id,
    command,
    state,
    cluster,
    requester: run.requester.name,
    createdAt: new Date(createdAt).toISOString(),
  };
}

function headlineOf(run: Run): Block[] {
  return [
    { heading: `${STATE_MARKS[run.state]} ${run.title}${run.dryRun ? ' (dry run)' : ''}` },
    `${run.id} · ${run.state} · ${run.requester.name} · ${formatDuration(Date.now() - run.createdAt)} ago`,
  ];
}

/** The run exists, so its being in the wrong state is a refusal and not a slip of the pen. */
function asRefusal(error: unknown): never {
  throw error instanceof UsageError ? new Refusal(error.message) : error;
}

export const runsList: Runbook<Record<string, never>> = {
  name: 'runs-list',
  version: 1,
  kind: 'read',
  input: z.object({}),
  title: () => 'List runs',
  async run({ world, requester }) {
    const runs = await world.client.recentFor(requester, MOST_LISTED);
    // An old run that is still unfinished matters more than any that has ended.
    const shown = runs.filter((run, index) => index < MOST_SHOWN || !hasEnded(run));
    return {
      blocks: runs.length === 0 ? ['No runs yet.'] : shown.flatMap(headlineOf),
      result: { runs: runs.map(summaryOf) },
    };
  },
};

export const runsShow: Runbook<OneRun> = {
  name: 'runs-show',
  version: 1,
  kind: 'read',
  input: oneRun,
  title: ({ id }) => `Show run ${id}`,
  async run(context, { id }) {
    const { world, requester } = context;
    const damage: string[] = [];
    const noteDamage = (problem: string): void => void damage.push(problem);
    const gaps = (): Block[] => listed('⚠️ The timeline has gaps:', damage);
    const run = await world.client.find(id, requester).catch(async (error) => {
      // The journal outlives the run's record.
      const entries = /^\w{7}$/.test(id) ? await timelineOf(world, { id: normalise(id) }, noteDamage) : [];
      const cluster = z.string().safeParse(entries[0]?.cluster).data;
      return error instanceof UnreadableRun || entries.length === 0 || !holds(requester, 'viewer', cluster)
        ? raise(error)
        : entries;
    });
    if (Array.isArray(run)) {
      const outcome = run.findLast(({ type }) => type === 'outcome');
      const state = outcome?.text ?? 'unknown';
      const loss =
        state === LOST ? ['', `As of ${outcome?.at}:`, ...String(outcome?.details).split('\n')] : [];
      return {
        blocks: [
          `Run ${id} is no longer in Redis. Its last known state is ${state}.`,
          { code: run[0]?.text ?? '' },
          ...loss,
          ...gaps(),
        ],
        result: { id: normalise(id), command: run[0]?.text, state },
        attachment: await saveTimeline(context, run),
      };
    }
    const timeline = await timelineOf(world, run, noteDamage);
    const steps = run.phases.flatMap((phase) => [...phase.steps, ...phase.recovery]);
    const now = run.prompt
      ? ['', 'Waiting for an answer to:', ...run.prompt.blocks]
      : run.activity
        ? [run.activity]
        : [];
    return {
      blocks: [
        ...headlineOf(run),
        { code: run.command },
        ...steps.map(stepLine),
        ...now,
        ...(run.report ? ['', ...run.report.blocks] : []),
        ...gaps(),
      ],
      attachment: await saveTimeline(context, timeline),
      result: {
        ...summaryOf(run),
        steps: steps.map(({ id, title, status, note = null }) => ({ id, title, status, note })),
        result: run.result ?? null,
      },
    };
  },
};

export const runsCancel: Runbook<OneRun> = {
  name: 'runs-cancel',
  version: 1,
  kind: 'read',
  input: oneRun,
  title: ({ id }) => `Cancel run ${id}`,
  async run({ world, requester }, { id }) {
    const run = await world.client
      .cancel((await world.client.find(id, requester)).id, requester)
      .catch(asRefusal);
    const outlook = hasEnded(run)
      ? 'Cancelled, with everything left as it is'
      : run.cancelledBy
        ? 'Cancelling, and putting back what it has changed'
        : "Stopping once the machine in hand is back in service, since that can't be put back";
    return { blocks: [`${outlook}: ${run.title} (run ${run.id}).`], result: summaryOf(run) };
  },
};

export const runsResume: Runbook<OneRun> = {
  name: 'runs-resume',
  version: 1,
  kind: 'read',
  input: oneRun,
  title: ({ id }) => `Resume run ${id}`,
  async run({ world, requester }, { id }) {
    const run = await world.client
      .resume((await world.client.find(id, requester)).id, requester)
      .catch(asRefusal);
    return {
      blocks: [`Resumed: ${run.title} (run ${run.id}).`],
      result: { ...summaryOf(run), resumed: run.id },
    };
  },
};

export const runsPause: Runbook<OneRun & { action: 'pause' | 'stop' }> = {
  name: 'runs-hold',
  version: 2,
  kind: 'read',
  input: oneRun.extend({ action: z.enum(['pause', 'stop']) }),
  title: ({ id, action }) => `Make run ${id} ${action}`,
  async run({ world, requester }, { id, action }) {
    const run = await world.client
      .pause((await world.client.find(id, requester)).id, action, requester)
      .catch(asRefusal);
    return {
      blocks: [`${run.title} (run ${run.id}) will ${action} before its next machine.`],
      result: summaryOf(run),
    };
  },
};
