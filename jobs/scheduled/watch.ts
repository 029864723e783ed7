import { CronExpressionParser } from 'cron-parser';
import { z } from 'zod';
import { formatBytes, formatDuration } from '../../src/common/format.ts';
import { MINUTE, SECOND } from '../../src/common/time.ts';
import {
  describeCondition,
  describeTolerance,
  failuresTolerated,
  isHealthy,
  votersOf,
} from '../../src/etcd/quorum.ts';
import { type EtcdView, labelOf } from '../../src/etcd/view.ts';
import { listNodes } from '../../src/kube/nodes.ts';
import { isTrue, type Node } from '../../src/kube/objects.ts';
import { hasActed, hasStopped, type Run } from '../../src/runs/api/index.ts';
import { retirementOf } from '../../src/state/retirements.ts';
import { isOnSqlite } from '../steps/etcd/observe.ts';
import { allOf, type Cluster, type World } from '../world.ts';
import { whyAtRest } from './at-rest.ts';
import { creditProgress, stallIn, stallSchema } from './watch-progress.ts';
import { afterLook, type Concern, type Look, watchedSchema } from './watch-state.ts';

const NEARLY_FULL = 0.8;

const UP_WITHOUT_START: Concern = {
  key: 'shutdown',
  text: 'The cluster is up, but its shutdown was never undone, so an outage would go unreported. Type /cluster start.',
  over: "The shutdown's record is gone.",
};

const memorySchema = z
  .object({
    watched: watchedSchema,
    /** When the last look that counted began. */
    lookedAt: z.number().optional(),
    stall: stallSchema.optional(),
    schedule: z.object({ pattern: z.string(), since: z.number() }).optional(),
  })
  .catch({ watched: {} });

/** A run that needs attention is no longer doing anything on purpose. */
function disturbedBy(run: Run, cluster: string): string[] {
  if (hasStopped(run) || !run.phases.some(({ steps }) => steps.some(hasActed))) return [];
  const names = run.phases.flatMap(({ status, disturbs }) =>
    status === 'running' || status === 'recovering' ? disturbs : [],
  );
  if (names.includes(allOf(cluster))) return ['*'];
  return run.cluster === cluster ? names : [];
}

async function disturbedOnPurpose(world: World, cluster: string): Promise<string[]> {
  return (await world.client.store.activeRuns()).flatMap((run) => disturbedBy(run, cluster));
}

function quorumConcerns(view: EtcdView, disturbed: string[]): Concern[] {
  const away = votersOf(view.members).filter((member) => !isHealthy(member));
  if (!view.quorumProven) {
    const text = view.members.length > 0 ? 'etcd has no proven quorum.' : 'No etcd member answers.';
    return [{ key: 'no-quorum', text, over: 'etcd has quorum again.' }];
  }
  if (away.every(({ node }) => disturbed.includes(node)) && view.disagreements.length === 0) return [];
  const causes = [...away.map(describeCondition), ...view.disagreements].join('; ');
  const text = `etcd's quorum is at risk: ${causes}. ${describeTolerance(Math.max(0, failuresTolerated(view.members)))}`;
  return [
    {
      key: 'etcd:quorum',
      text,
      cause: away.map(labelOf).sort().join(),
      over: 'Every etcd voter is healthy again.',
    },
  ];
}

function storageConcerns(view: EtcdView, quota: number): Concern[] {
  const alarms = [...new Set(view.alarms.map(({ alarm }) => alarm))].map((alarm) => ({
    key: `etcd:${alarm}`,
    text: `etcd has a ${alarm} alarm. ${alarm === 'NOSPACE' ? 'It refuses writes: see /etcd defrag.' : 'A person must replace the corrupt member.'}`,
    over: `etcd's ${alarm} alarm is off.`,
  }));
  const [largest] = view.members.toSorted((a, b) => (b.status?.dbSize ?? 0) - (a.status?.dbSize ?? 0));
  const size = largest?.status?.dbSize ?? 0;
  if (!largest || size < NEARLY_FULL * quota) return alarms;
  const text = `etcd's database on ${labelOf(largest)} is near its quota: ${formatBytes(size)} of ${formatBytes(quota)}. See /etcd defrag.`;
  return [...alarms, { key: 'etcd:size', text, over: "etcd's database is well under its quota again." }];
}

async function overdueSnapshot(cluster: Cluster, since: number | undefined): Promise<Concern[]> {
  const { schedule, overdueAfter } = cluster.config.etcd.snapshots;
  if (!schedule || since === undefined) return [];
  const dueAt = CronExpressionParser.parse(schedule, { currentDate: Date.now() - overdueAfter })
    .prev()
    .getTime();
  const [newest] = await cluster.snapshots.list();
  if (dueAt < since || (newest && newest.takenAt >= dueAt)) return [];
  const age = newest
    ? `The newest is ${formatDuration(Date.now() - newest.takenAt)} old.`
    : 'There is none yet.';
  return [
    {
      key: 'snapshot',
      text: `A scheduled etcd snapshot is overdue. ${age}`,
      over: 'etcd snapshots are on time again.',
    },
  ];
}

interface Observation {
  view: EtcdView;
  hasEtcd: boolean;
  /** Absent when the API did not answer. */
  nodes?: Node[];
  disturbed: string[];
  rest: Awaited<ReturnType<typeof whyAtRest>>;
}

function isOffOnPurpose({ nodes, disturbed, rest }: Omit<Observation, 'view' | 'hasEtcd'>): boolean {
  return disturbed.includes('*') || (rest !== undefined && !nodes);
}

async function observe(world: World, cluster: Cluster): Promise<Observation> {
  const [disturbedBefore, rest] = await Promise.all([
    disturbedOnPurpose(world, cluster.name),
    whyAtRest(world, cluster.name),
  ]);
  const [view, nodes] = await Promise.all([
    cluster.etcd.observe(),
    listNodes(cluster.kube, { timeoutMs: 5 * SECOND }).catch(() => undefined),
  ]);
  // Looking takes seconds, in which a run may begin or end.
  const disturbed = [...disturbedBefore, ...(await disturbedOnPurpose(world, cluster.name))];
  const hasEtcd =
    cluster.etcd.isConfigured &&
    (view.members.length > 0 ||
      isOffOnPurpose({ nodes, disturbed, rest }) ||
      !(await isOnSqlite(world, cluster)));
  return { view, hasEtcd, nodes, disturbed, rest };
}

/** A retired cluster that has Ready Nodes again was rebuilt, and must be watched like any other. */
function isRebuilt({ rest, nodes = [], disturbed }: Observation): boolean {
  return rest === 'retired' && disturbed.length === 0 && nodes.some((node) => isTrue(node, 'Ready'));
}

function assess(cluster: Cluster, observation: Observation, overdue: Concern[]): Look {
  const { view, hasEtcd, nodes, disturbed, rest } = observation;
  if (isOffOnPurpose(observation)) return { concerns: [], canTell: () => false };
  const notReady = (nodes ?? [])
    .filter((node) => !isTrue(node, 'Ready'))
    .map(({ metadata }) => metadata.name);
  const isAnyVoterAway = !votersOf(view.members).every(isHealthy);
  return {
    concerns: [
      ...(hasEtcd
        ? [...quorumConcerns(view, disturbed), ...storageConcerns(view, cluster.config.etcd.quota)]
        : []),
      ...(nodes
        ? []
        : [
            {
              key: 'api',
              text: 'The Kubernetes API is unreachable.',
              over: 'The Kubernetes API answers again.',
            },
          ]),
      ...notReady
        .filter((name) => !disturbed.includes(name))
        .map((name) => ({
          key: `node:${name}`,
          text: `The Node ${name} is not Ready.`,
          over: `The Node ${name} is Ready again, or removed.`,
        })),
      ...overdue,
      ...(rest === 'shut-down' ? [UP_WITHOUT_START] : []),
    ],
    canTell(key) {
      const [topic, subject = ''] = key.split(':');
      if (topic === 'node') return nodes !== undefined && !notReady.includes(subject);
      return topic !== 'etcd' || (view.quorumProven && (subject !== 'quorum' || !isAnyVoterAway));
    },
  };
}

/**
 * Looks overlap when they are slow, and bunch up after a delay. One that began before the last one, or right after
 * it, is no further evidence. A gap of minutes the wrong way means that the clock was set back.
 */
function isRepeat(gapMs: number, everyMs: number): boolean {
  return gapMs < everyMs / 2 && gapMs > -MINUTE;
}

/** One look at a cluster. It posts once when something goes wrong, and once when that is over. */
export async function watchCluster(world: World, clusterName: string, channel: string): Promise<void> {
  const cluster = world.cluster(clusterName);
  const topic = `watch:${clusterName}`;
  const lookedAt = Date.now();
  const observation = await observe(world, cluster);
  // The state folder has a watch of its own, and its faults must not end this one.
  if (isRebuilt(observation))
    await retirementOf(world.config, clusterName)
      .remove()
      .catch(() => undefined);

  // Read only now, so that it has what an overlapping look found.
  const memory = memorySchema.parse(await world.notices.memory(topic));
  if (isRepeat(lookedAt - (memory.lookedAt ?? 0), cluster.config.watch.every)) return;
  const pattern = cluster.config.etcd.snapshots.schedule;
  const schedule =
    pattern === memory.schedule?.pattern ? memory.schedule : pattern && { pattern, since: Date.now() };
  const overdue = await overdueSnapshot(cluster, schedule ? schedule.since : undefined);
  const view = creditProgress(observation.view, memory.stall);
  const { watched, lines } = afterLook(memory.watched, assess(cluster, { ...observation, view }, overdue));
  await world.notices.post(
    channel,
    lines.length > 0 ? [{ heading: `Watch · ${clusterName}` }, ...lines] : [],
    topic,
    { watched, schedule, lookedAt, stall: stallIn(observation.view) },
  );
}
