import { type Block, listed } from '../../src/common/blocks.ts';
import { unlessForbidden } from '../../src/kube/api.ts';
import { volumeFindings } from '../../src/kube/health.ts';
import { readLonghorn } from '../../src/kube/longhorn/volumes.ts';
import { cephFindings, listCephClusters } from '../../src/kube/neighbours/ceph.ts';
import { postgresFindings } from '../../src/kube/neighbours/postgres.ts';
import { fullName } from '../../src/kube/objects.ts';
import { done, type Memo, retry, skipped, warned } from '../../src/runs/api/index.ts';
import type { Cluster, RunContext, Step, StepContext } from '../world.ts';

// Replicated data must be whole again before the next machine goes: Longhorn's, Rook's Ceph's and CloudNativePG's.

interface Finding {
  key: string;
  text: string;
}

async function longhornFindings({ kube }: Cluster): Promise<Finding[]> {
  const longhorn = await readLonghorn(kube);
  return longhorn ? volumeFindings(longhorn) : [];
}

/** What is wrong already, which a run doesn't wait for. Absent if it can't be read. */
export type UnwellStorage = Finding[] | undefined;

export async function unwellStorage(cluster: Cluster): Promise<Finding[]> {
  const [longhorn, ceph = [], postgres = []] = await Promise.all([
    longhornFindings(cluster),
    unlessForbidden(listCephClusters(cluster.kube)),
    unlessForbidden(postgresFindings(cluster.kube)),
  ]);
  return [...longhorn, ...ceph.flatMap(cephFindings), ...postgres].map(({ key, text }) => ({ key, text }));
}

/** For the plan. It may be the very thing that the last run stopped for. */
export const describeUnwellStorage = (unwell: UnwellStorage): Block[] =>
  unwell
    ? listed(
        '⚠️ This storage is unhealthy already, so it is not waited for:',
        unwell.map(({ text }) => text),
      )
    : ["⚠️ Slipway can't read the state of storage, so it won't wait for that between machines."];

const checkedBefore: Memo<Record<string, string>> = { key: 'ceph-checked' };

/** Rook asks Ceph once a minute. Only an answer that came after the machine was back counts, by nobody's clock. */
async function freshCephFindings(step: StepContext, { kube }: Cluster, after: string): Promise<Finding[]> {
  const clusters = await listCephClusters(kube);
  if (clusters.length > 0 && !step.recall(checkedBefore))
    await step.remember(
      checkedBefore,
      Object.fromEntries(clusters.map((one) => [fullName(one), one.status.ceph.lastChecked])),
    );
  return clusters.flatMap((one) => {
    const { lastChecked } = one.status.ceph;
    return lastChecked && lastChecked === step.recall(checkedBefore)?.[fullName(one)]
      ? { key: 'stale', text: `Rook has not checked Ceph ${fullName(one)} since ${after} came back` }
      : cephFindings(one);
  });
}

export async function awaitStorage(
  run: RunContext,
  cluster: Cluster,
  after: string,
  unwellBefore: Finding[],
): Promise<void> {
  const awaiting = (
    id: string,
    what: string,
    over: string,
    look: (step: StepContext) => Promise<Finding[] | undefined>,
  ): Step => {
    let hasWaited = false;
    return {
      id,
      title: `Wait for ${what} after ${after}`,
      effect: 'read',
      timeoutMs: cluster.config.timeouts.replicas,
      async act(step) {
        const findings = await look(step);
        if (!findings) return warned('Slipway may not look. Apply deploy/rbac.yaml');
        const first = findings.find(({ key }) => !unwellBefore.some((before) => before.key === key));
        hasWaited ||= first !== undefined;
        return first ? retry(first.text) : hasWaited ? done(over) : skipped();
      },
    };
  };
  const steps = [
    awaiting('longhorn', 'Longhorn to rebuild', 'Longhorn has rebuilt its replicas', () =>
      longhornFindings(cluster),
    ),
    awaiting('ceph', 'Ceph', 'Ceph has recovered', (step) =>
      unlessForbidden(freshCephFindings(step, cluster, after)),
    ),
    awaiting('postgres', 'Postgres', 'Postgres has all its instances again', () =>
      unlessForbidden(postgresFindings(cluster.kube)),
    ),
  ];
  await run.phase({ id: `settle-${after}`, observe: async () => null, steps: () => steps });
}
