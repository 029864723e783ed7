import { z } from 'zod';
import { renewSilences } from '../../../src/alertmanager/silences.ts';
import { raise } from '../../../src/common/errors.ts';
import { pause } from '../../../src/common/time.ts';
import { hasStatus } from '../../../src/kube/api.ts';
import { findKuredLocks, holdersOf, releaseKuredLock } from '../../../src/kube/neighbours/kured.ts';
import { type Leases, type Memo, type Run, waitOf } from '../../../src/runs/api/index.ts';
import type { Cluster, World } from '../../world.ts';

// What a run holds in other tools: silences for the machines that are out, and kured's lock.

const outage = z.object({ cluster: z.string(), why: z.string(), names: z.array(z.string()) });
export type Outage = z.output<typeof outage>;

export const outages: Memo<Outage[]> = { key: 'outages', isShared: true };
/** The clusters in which the phase has taken kured's lock. */
export const kuredLocks: Memo<string[]> = { key: 'kured-locks', isShared: true };

export const LOCK_PREFIX = 'slipway-run-';

const RENEWALS_PER_LEASE = 3;
const MOST_CONFLICTS = 5;

export async function silence(world: World, { cluster, names, why }: Outage): Promise<void> {
  const { alertmanager } = world.cluster(cluster);
  if (alertmanager) await renewSilences(alertmanager, names, why);
}

const outagesOf = (run: Run): Outage[] =>
  run.phases
    .filter(({ status }) => !waitOf(run) && (status === 'running' || status === 'recovering'))
    .flatMap(({ memos }) => z.array(outage).catch([]).parse(memos[outages.key]));

async function releaseIn(cluster: Cluster, runId: string, tries = MOST_CONFLICTS): Promise<void> {
  try {
    for (const lock of await findKuredLocks(cluster.kube))
      if (holdersOf(lock, 0).includes(LOCK_PREFIX + runId)) await releaseKuredLock(cluster.kube, lock);
  } catch (error) {
    await (hasStatus(error, 409) && tries > 1 ? releaseIn(cluster, runId, tries - 1) : raise(error as Error));
  }
}

/** No silence is ever deleted. What is left of its lease lets the machine's alerts resolve in peace. */
export const leases: Leases<World> = {
  async renew(world, current, signal) {
    const lengths = Object.values(world.config.clusters).flatMap(
      ({ alertmanager }) => alertmanager?.lease ?? [],
    );
    while (lengths.length > 0 && !signal.aborted) {
      await Promise.allSettled(outagesOf(current()).map((one) => silence(world, one)));
      await pause(Math.min(...lengths) / RENEWALS_PER_LEASE, signal);
    }
  },

  async release(world, { id, phases }) {
    const clusters = phases.flatMap(({ memos }) =>
      z.array(z.string()).catch([]).parse(memos[kuredLocks.key]),
    );
    for (const cluster of new Set(clusters)) await releaseIn(world.cluster(cluster), id);
  },
};
