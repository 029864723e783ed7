import { CronExpressionParser } from 'cron-parser';
import { MINUTE, SECOND } from '../../src/common/time.ts';
import { isTrue } from '../../src/kube/objects.ts';
import { retirementOf } from '../../src/state/retirements.ts';
import * as buttons from '../problems/buttons.ts';
import { isAtRest, problemsIn } from '../problems/index.ts';
import { PATIENT_LOOKS } from '../problems/machines.ts';
import type { Problem } from '../problems/problem.ts';
import { disturbedBy, expectedAmong } from '../problems/runs.ts';
import { type Survey, survey } from '../problems/survey.ts';
import type { Cluster, World } from '../world.ts';
import { recallAlerts, reviseAlerts } from './alerts/index.ts';
import { afterLook, type Look } from './alerts/tracking.ts';
import { creditProgress, stallIn } from './watch-progress.ts';

/** With every part at its deadline. */
const LONGEST_LOOK_MS = 15 * SECOND;

async function overdueSnapshot(
  { name, config, snapshots }: Cluster,
  since: number | undefined,
): Promise<Problem[]> {
  const { schedule, overdueAfter } = config.etcd.snapshots;
  if (!schedule || since === undefined) return [];
  const dueAt = CronExpressionParser.parse(schedule, { currentDate: Date.now() - overdueAfter })
    .prev()
    .getTime();
  const [newest] = await snapshots.list();
  if (dueAt < since || (newest && newest.takenAt >= dueAt)) return [];
  return [
    {
      key: `${name}/snapshot`,
      area: 'etcd',
      isBroken: false,
      title: 'A scheduled etcd snapshot is overdue',
      lines: [newest ? { text: 'The newest was taken', time: newest.takenAt } : 'There is none yet.'],
      over: 'etcd snapshots are on time again',
      buttons: [buttons.takeSnapshot(name)],
    },
  ];
}

/** Whether the part of the cluster that a problem is in could be seen. */
function isInSight(
  { nodes, pods, workloads, vms, longhorn, schedules, etcd, machines, hosts }: Survey,
  { area, key }: Problem,
): boolean {
  const [kind, name] = key.split('/');
  if (kind === 'guest')
    return machines.every((machine) => machine.name !== name || machine.unit !== undefined);
  if (kind === 'disk') return nodes !== undefined && hosts.every(({ state }) => state === 'answers');
  const parts: Record<string, unknown[]> = {
    Nodes: [nodes],
    Workloads: [pods, workloads],
    VMs: [vms],
    Longhorn: [longhorn],
    Backups: [schedules],
    etcd: etcd?.quorumProven === false ? [undefined] : [],
  };
  return !parts[area]?.includes(undefined);
}

/** What a run causes on purpose is neither news nor over. */
function assess(seen: Survey, disturbed: string[], overdue: Problem[]): Look {
  const all = [...problemsIn(seen), ...(isAtRest(seen) ? [] : overdue)];
  const expected = expectedAmong(
    all.filter(({ area }) => area !== 'Runs'),
    disturbed,
  );
  return {
    at: seen.at,
    problems: all.filter((problem) => !expected.includes(problem)),
    canTell: (problem) =>
      problem.area === 'Runs' ||
      (!isAtRest(seen) && isInSight(seen, problem) && !expected.some(({ key }) => key === problem.key)),
  };
}

/** A retired cluster that has Ready Nodes again was rebuilt, and must be watched like any other. */
function isRebuilt({ rest, nodes = [] }: Survey, disturbed: string[]): boolean {
  return rest === 'retired' && disturbed.length === 0 && nodes.some((node) => isTrue(node, 'Ready'));
}

/**
 * Looks overlap when they are slow, and bunch up after a delay. One that began before the last one, or right after
 * it, is no further evidence. A gap of minutes the wrong way means that the clock was set back.
 */
function isRepeat(gapMs: number, everyMs: number): boolean {
  return gapMs < everyMs / 2 && gapMs > -MINUTE;
}

/** One look at a cluster, and the alerts that follow from it. */
export async function watchCluster(world: World, name: string): Promise<void> {
  const cluster = world.cluster(name);
  const everyMs = cluster.config.watch.every;
  const [{ sources }, runsBefore] = await Promise.all([recallAlerts(world), world.client.store.activeRuns()]);
  const last = sources[name];
  const disks =
    last?.disks && Math.abs(Date.now() - last.disks.at) < PATIENT_LOOKS * everyMs ? last.disks : undefined;
  const seen = await survey(world, name, disks && { disks: disks.all, certificates: last?.certificates });
  // Looking takes seconds, in which a run may begin or end.
  const disturbed = [...runsBefore, ...seen.runs].flatMap((run) => disturbedBy(run, name));
  // The state folder has a watch of its own, and its faults must not end this one.
  if (isRebuilt(seen, disturbed))
    await retirementOf(world.config, name)
      .remove()
      .catch(() => undefined);

  const pattern = cluster.config.etcd.snapshots.schedule;
  const schedule = pattern
    ? pattern === last?.schedule?.pattern
      ? last.schedule
      : { pattern, since: seen.at }
    : undefined;
  const overdue = await overdueSnapshot(cluster, schedule?.since);
  await reviseAlerts(world, (memory) => {
    // Read only now, so that it has what an overlapping look found.
    const { lookedAt = 0, tracked = [], stall } = memory.sources[name] ?? {};
    if (isRepeat(seen.at - lookedAt, everyMs)) return false;
    const etcd = seen.etcd && creditProgress(seen.etcd, stall);
    memory.sources[name] = {
      lookedAt: seen.at,
      everyMs,
      schedule,
      stall: seen.etcd && stallIn(seen.etcd),
      disks: disks ?? { at: seen.at, all: seen.disks },
      certificates: seen.certificates,
      tracked: afterLook(tracked, assess({ ...seen, etcd }, disturbed, overdue)),
    };
    return true;
  });
}

/** The clusters whose watch has not finished a look for several turns. */
export async function stalledWatches(world: World): Promise<string[]> {
  const { sources } = await recallAlerts(world);
  return Object.entries(world.config.clusters)
    .filter(
      ([name, { watch }]) =>
        watch.enabled && Date.now() - (sources[name]?.lookedAt ?? 0) > 3 * watch.every + LONGEST_LOOK_MS,
    )
    .map(([name]) => name);
}
