import type { ScheduledJob } from '../../src/runs/api/index.ts';
import { etcdSnapshot } from '../etcd/snapshot.ts';
import { whyAtRest } from '../problems/at-rest.ts';
import type { World } from '../world.ts';
import { watchCluster } from './watch.ts';
import { watchFlake } from './watch-flake.ts';
import { watchStateFolder } from './watch-state-folder.ts';

async function startScheduledSnapshot(world: World, cluster: string, occasion: string): Promise<void> {
  const channel = world.config.discord?.channel;
  const active = await world.client.store.activeRuns();
  if (active.some((run) => run.runbook === etcdSnapshot.name && run.cluster === cluster)) return;
  if ((await whyAtRest(world, cluster)) && !(await world.cluster(cluster).etcd.observe()).quorumProven)
    return;
  await world.client.submit(
    {
      runbook: etcdSnapshot.name,
      runbookVersion: etcdSnapshot.version,
      kind: etcdSnapshot.kind,
      harmless: true,
      command: `/etcd snapshot cluster:${cluster}`,
      title: 'Scheduled etcd snapshot',
      cluster,
      input: { cluster },
      dryRun: false,
      role: 'operator',
      requester: { via: 'schedule', id: 'schedule', name: 'schedule', rights: [] },
      channel: channel === undefined ? undefined : { id: channel, isThread: false },
    },
    occasion,
  );
}

function clusterJobsOf(world: World, channel: string | undefined): ScheduledJob[] {
  return Object.entries(world.config.clusters).flatMap(([cluster, { etcd, watch, flake }]) => {
    const jobs: ScheduledJob[] = [];
    const pattern = etcd.snapshots.schedule;
    if (pattern)
      jobs.push({
        id: `snapshot-${cluster}`,
        when: { pattern },
        run: (occasion) => startScheduledSnapshot(world, cluster, occasion),
      });
    if (watch.enabled && channel)
      jobs.push({
        id: `watch-${cluster}`,
        when: { every: watch.every },
        run: () => watchCluster(world, cluster),
      });
    if (watch.enabled && channel && flake)
      jobs.push({
        id: `flake-${cluster}`,
        when: { every: watch.flakeEvery },
        run: (_, signal) => watchFlake({ world, signal }, cluster, channel),
      });
    return jobs;
  });
}

/** What the bot does unasked. The watch needs a channel to speak in. */
export function scheduledJobsOf(world: World): ScheduledJob[] {
  const channel = world.config.discord?.channel;
  const intervals = Object.values(world.config.clusters).flatMap(({ watch }) =>
    watch.enabled ? watch.every : [],
  );
  const jobs = clusterJobsOf(world, channel);
  if (channel && intervals.length > 0)
    jobs.push({
      id: 'state-folder',
      when: { every: Math.min(...intervals) },
      run: () => watchStateFolder(world, Math.min(...intervals)),
    });
  return jobs;
}
