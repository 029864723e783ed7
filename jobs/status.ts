import { z } from 'zod';
import { type Block, button } from '../src/common/blocks.ts';
import { count, inWords } from '../src/common/format.ts';
import { isHealthy, votersOf } from '../src/etcd/quorum.ts';
import { isTrue } from '../src/kube/objects.ts';
import { holds } from '../src/policy/roles.ts';
import {
  isQuiet,
  type Run,
  STATE_MARKS,
  standingOf as standingOfRun,
  waitOf,
} from '../src/runs/api/index.ts';
import { buttonsFor, describeSymptoms, markOf } from './problems/describe.ts';
import { isAtRest, problemsIn } from './problems/index.ts';
import { type Incident, incidentsOf, isRed } from './problems/problem.ts';
import { buttonsForRun } from './problems/runs.ts';
import { type Standing, standingOf, unreadIn } from './problems/standing.ts';
import { type Survey, survey } from './problems/survey.ts';
import { stateFolderProblems } from './scheduled/watch-state-folder.ts';
import type { Runbook, World } from './world.ts';

interface Status {
  seen: Survey;
  incidents: Incident[];
  standing: Standing;
  runs: Run[];
}

const VERDICTS = { broken: '🔴', 'at-risk': '🟡', off: '⚪', ok: '🟢' };
/** For the problems of all clusters together, so that every cluster keeps its place on the screen. */
const LINES_FOR_PROBLEMS = 9;

async function statusOf(world: World, cluster: string): Promise<Status> {
  const seen = await survey(world, cluster);
  return {
    seen,
    // The runs have lines of their own.
    incidents: incidentsOf(problemsIn(seen).filter(({ area }) => area !== 'Runs')),
    standing: await standingOf(world, seen),
    runs: seen.runs.filter((run) => run.cluster === cluster && !isQuiet(run)),
  };
}

function verdictOf({ seen, incidents, runs }: Status): keyof typeof VERDICTS {
  if (incidents.some(isRed) || runs.some(({ state }) => state === 'needs-attention')) return 'broken';
  if (incidents.length > 0 || unreadIn(seen).length > 0) return 'at-risk';
  return isAtRest(seen) ? 'off' : 'ok';
}

function describeSize({ nodes, etcd, vms }: Survey): string[] {
  const voters = votersOf(etcd?.members ?? []);
  const parts = [
    nodes && `${nodes.filter((node) => isTrue(node, 'Ready')).length}/${nodes.length} Nodes`,
    voters.length > 0 && `etcd ${voters.filter(isHealthy).length}/${voters.length}`,
    vms && vms.all.length > 0 && count(vms.all.length, 'VM'),
  ];
  return parts.filter((part) => typeof part === 'string');
}

function describe(status: Status, room: number): Block[] {
  const { seen, incidents, standing, runs } = status;
  const titles = incidents.map((incident) => `${markOf(incident)} ${incident.cause.title}`);
  const inFull = incidents.flatMap((incident, index) => [titles[index] ?? '', ...describeSymptoms(incident)]);
  const rest = titles.length - room;
  const lines =
    inFull.length <= room ? inFull : rest > 1 ? [...titles.slice(0, room), `and ${rest} more`] : titles;
  const unread = unreadIn(seen);
  return [
    {
      heading: [
        `${VERDICTS[verdictOf(status)]} ${seen.cluster}`,
        ...(incidents.length > 0 || isAtRest(seen) ? [] : describeSize(seen)),
      ].join(' · '),
    },
    ...lines,
    ...(unread.length > 0 ? [`🟡 Its ${inWords(unread)} could not be read.`] : []),
    ...standing.lines,
    ...runs.map((run) => `${STATE_MARKS[run.state]} ${run.title}: ${standingOfRun(run)}`),
  ];
}

export const status: Runbook<Record<string, never>> = {
  name: 'status',
  version: 1,
  kind: 'read',
  input: z.object({}),
  title: () => 'Status',

  async run({ world, requester }) {
    const clusters = Object.keys(world.config.clusters).filter((name) => holds(requester, 'viewer', name));
    const rank = (one: Status): number => Object.keys(VERDICTS).indexOf(verdictOf(one));
    const [own, unsorted] = await Promise.all([
      stateFolderProblems(world),
      Promise.all(clusters.map((name) => statusOf(world, name))),
    ]);
    const all = unsorted.sort((a, b) => rank(a) - rank(b));
    const unwell = all.filter(({ incidents }) => incidents.length > 0);
    const room = Math.max(1, Math.floor((LINES_FOR_PROBLEMS - all.length) / Math.max(1, unwell.length)));
    return {
      blocks: [
        ...own.map(({ title }) => `🔴 ${title}`),
        ...all.flatMap((one) => describe(one, room)),
        ...buttonsFor(all.flatMap(({ incidents }) => incidents)).slice(0, 4),
        ...unwell.map(({ seen: { cluster } }) =>
          button(all.length > 1 ? `Health of ${cluster}` : 'Health', `/cluster health cluster:${cluster}`),
        ),
        ...all.flatMap(({ runs }) => runs.filter(waitOf).flatMap((run) => buttonsForRun(run).slice(0, 1))),
        ...all.flatMap(({ standing }) => standing.buttons),
      ],
      result: {
        clusters: all.map((one) => ({
          name: one.seen.cluster,
          status: verdictOf(one),
          problems: one.incidents.map((incident) => ({
            key: incident.cause.key,
            text: incident.cause.title,
            symptoms: incident.symptoms.map(({ title }) => title),
          })),
          frozen: one.standing.frozen,
          shutDown: one.standing.shutDown,
          paused: one.standing.paused,
          runs: one.runs.map((run) => ({
            id: run.id,
            command: run.command,
            state: run.state,
            waitsFor: waitOf(run) ?? null,
          })),
        })),
      },
    };
  },
};
