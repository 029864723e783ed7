import { z } from 'zod';
import { type Block, listed } from '../../src/common/blocks.ts';
import { Refusal, raise, UsageError } from '../../src/common/errors.ts';
import { count, formatDuration } from '../../src/common/format.ts';
import { normalise } from '../../src/common/names.ts';
import { SECOND } from '../../src/common/time.ts';
import { holds } from '../../src/policy/roles.ts';
import type { Run } from '../../src/runs/api/index.ts';
import {
  hasEnded,
  isWorthShowing,
  STATE_MARKS,
  standingOf,
  stepLine,
  UnreadableRun,
  waitOf,
} from '../../src/runs/api/index.ts';
import { LOST } from '../../src/state/run-index.ts';
import { buttonsForRun } from '../problems/runs.ts';
import type { Runbook } from '../world.ts';
import { saveTimeline, timelineOf } from './timeline.ts';

const oneRun = z.object({ id: z.string() });
type OneRun = z.output<typeof oneRun>;

const MOST_LISTED = 100;
const MOST_SHOWN = 7;

function summaryOf(run: Run): object {
  const { id, command, state, cluster = null, createdAt } = run;
  return {
    id,
    command,
    state,
    cluster,
    requester: run.requester.name,
    createdAt: new Date(createdAt).toISOString(),
    ...(run.scheduledFor && { scheduledFor: new Date(run.scheduledFor).toISOString() }),
  };
}

function linesOf(run: Run): [string, string] {
  const age = formatDuration(Math.max(SECOND, Date.now() - run.createdAt));
  const due = run.scheduledFor && `, in ${formatDuration(Math.max(SECOND, run.scheduledFor - Date.now()))}`;
  return [
    `${STATE_MARKS[run.state]} ${run.title}: ${standingOf(run)}${due ?? ''}`,
    `${run.id} · ${run.requester.name} · ${age} ago`,
  ];
}

/** Unfinished runs first, however old. Dry runs changed nothing, so they are only counted. */
function describeList(runs: Run[]): Block[] {
  const real = runs.filter(({ dryRun }) => !dryRun).sort((a, b) => Number(hasEnded(a)) - Number(hasEnded(b)));
  const shown = real.filter((run, index) => index < MOST_SHOWN || !hasEnded(run));
  const rest = runs.filter((run) => !shown.includes(run));
  const dry = runs.length - real.length;
  const counts = [
    real.length > shown.length && count(real.length - shown.length, 'older run'),
    dry > 0 && count(dry, 'dry run'),
  ];
  return [
    ...shown.flatMap(linesOf),
    ...(rest.length > 0
      ? [`Under Details: ${counts.filter(Boolean).join(' and ')}.`, { details: rest.flatMap(linesOf) }]
      : []),
    ...(runs.length >= MOST_LISTED
      ? [`Of those that have ended, only the latest ${MOST_LISTED} are listed.`]
      : []),
    ...shown.filter(waitOf).flatMap((run) => buttonsForRun(run).slice(0, 1)),
  ];
}

/** The outcome or the open question first, since a phone cuts off the rest. */
function describeRun(run: Run): Block[] {
  const [heading, origin] = linesOf(run);
  const steps = run.phases.flatMap((phase) => [...phase.steps, ...phase.recovery]);
  const { headline = [], blocks = [] } = run.report ?? {};
  const now =
    run.prompt && !run.scheduledFor
      ? ['Waiting for an answer, in its thread, to:', ...run.prompt.blocks]
      : (run.activity ?? []);
  return [
    { heading },
    origin,
    ...[now, headline].flat(),
    ...blocks,
    { heading: 'Steps' },
    { code: run.command },
    ...steps
      .filter((step) => (step.status === 'pending' ? !hasEnded(run) : isWorthShowing(step)))
      .map(stepLine),
    ...(waitOf(run) && !run.report
      ? buttonsForRun(run).filter(({ command }) => !command.startsWith('/runs show'))
      : []),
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
    return {
      blocks: runs.length === 0 ? ['No runs yet.'] : describeList(runs),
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
    return {
      blocks: [...describeRun(run), ...gaps()],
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
