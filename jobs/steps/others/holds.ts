import type { Alert } from '../../../src/alertmanager/client.ts';
import { messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { inWords } from '../../../src/common/format.ts';
import { unlessForbidden } from '../../../src/kube/api.ts';
import { findKuredLocks, holdersOf, type KuredLock } from '../../../src/kube/neighbours/kured.ts';
import { plansAtWork } from '../../../src/kube/neighbours/upgrade-plans.ts';
import { hasEnded } from '../../../src/runs/api/index.ts';
import type { Cluster, Context } from '../../world.ts';
import { LOCK_PREFIX } from './leases.ts';

// Reasons not to take a machine out of service now, which only other tools know of.

export interface Hold {
  /** The same for as long as it lasts. */
  key: string;
  text: string;
  /** Nobody can tell whether it is safe, so waiting is not the obvious thing to do. */
  isDoubt?: boolean;
}

const SUBJECT_LABELS = [
  'node',
  'pod',
  'deployment',
  'statefulset',
  'daemonset',
  'persistentvolumeclaim',
  'instance',
];

export function nameAlert({ labels }: Pick<Alert, 'labels'>): string {
  const subject = SUBJECT_LABELS.map((label) => labels[label]).find(Boolean);
  return `${labels.alertname ?? 'An alert'}${subject ? ` on ${subject}` : ''}`;
}

export async function alertHolds({ name, alertmanager }: Cluster): Promise<Hold[]> {
  if (!alertmanager) return [];
  const severities = alertmanager.config.holdOn.map((severity) => severity.toLowerCase());
  return await alertmanager.firing().then(
    (alerts) =>
      alerts
        .filter(({ labels }) => severities.includes(labels.severity?.toLowerCase() ?? ''))
        .map((alert) => ({ key: `alert/${alert.fingerprint}`, text: `${nameAlert(alert)} is firing` })),
    (error) => [
      {
        key: `alertmanager/${name}`,
        text: `Alertmanager doesn't answer: ${messageOf(error)}`,
        isDoubt: true,
      },
    ],
  );
}

/** A lock that one of Slipway's own runs has failed to release is free. */
async function othersAmong({ world, runId }: Context, holders: string[]): Promise<string[]> {
  const isLeftOver = async (holder: string): Promise<boolean> => {
    if (!holder.startsWith(LOCK_PREFIX)) return false;
    const id = holder.slice(LOCK_PREFIX.length);
    const run = id === runId ? undefined : await world.client.store.get(id);
    return !run || hasEnded(run) || run.scheduledFor !== undefined;
  };
  const leftOver = await Promise.all(holders.map(isLeftOver));
  return [...new Set(holders.filter((_, index) => !leftOver[index]))];
}

export interface Neighbours {
  holds: Hold[];
  freeLocks: KuredLock[];
  warnings: string[];
}

/** With the API down, neither tool can work. */
export async function observeNeighbours(context: Context, { kube }: Cluster): Promise<Neighbours> {
  const [locks, plans] = await Promise.all([findKuredLocks(kube), unlessForbidden(plansAtWork(kube))]).catch(
    (error) => (error instanceof Unreachable ? [[], []] : raise(error)),
  );
  const holders = await Promise.all(locks.map((lock) => othersAmong(context, holdersOf(lock, Date.now()))));
  return {
    holds: [
      ...holders
        .flat()
        .map((holder) => ({ key: `kured/${holder}`, text: `kured's lock is held for ${holder}` })),
      ...(plans ?? []).map(({ name, nodes }) => ({
        key: `plan/${name}`,
        text: `The system-upgrade-controller is applying ${name} to ${inWords(nodes, 3)}`,
      })),
    ],
    freeLocks: locks.filter((_, index) => holders[index]?.length === 0),
    warnings: plans
      ? []
      : ["Slipway may not list the system-upgrade-controller's Plans. Apply deploy/rbac.yaml"],
  };
}
