import { type Block, bullets, listed } from '../../../src/common/blocks.ts';
import { Failure, Refusal, raise } from '../../../src/common/errors.ts';
import { count, firstFew, truncate } from '../../../src/common/format.ts';
import { nameFor } from '../../../src/kube/objects.ts';
import { locationOf } from '../../../src/kube/velero/installation.ts';
import {
  getBackup,
  getRestore,
  listTransfers,
  type VeleroName,
  whyFailed,
} from '../../../src/kube/velero/objects.ts';
import { type Item, readRestoreReport } from '../../../src/kube/velero/reports.ts';
import type { Conclusion, Plan } from '../../../src/runs/api/index.ts';
import { showBackup } from '../../problems/buttons.ts';
import { touchOf } from '../../vm/find.ts';
import type { Cluster, RunContext } from '../../world.ts';
import { touchOfBackup, veleroOf } from '../find.ts';
import { failedTransfers } from '../transfers.ts';
import { describeRestoredVms, isAmiss, type RestoreInput, readRestoredVms } from './common.ts';
import { observeRestore, type RestoreFacts } from './velero-facts.ts';
import { restoreSteps, vmsRestored } from './velero-steps.ts';

/** What the cluster makes again by itself, and every restore skips. */
const isRoutine = ({ kind, name }: Item): boolean =>
  ['Pod', 'VirtualMachineInstance', 'Event', 'Namespace', 'CustomResourceDefinition'].includes(kind) ||
  (kind === 'ConfigMap' && name === 'kube-root-ca.crt') ||
  (kind === 'ServiceAccount' && name === 'default');

function plan({ backup, startedAt, from, into, vms = [], replaced, kept, warnings }: RestoreFacts): Plan {
  const leaving = replaced.map(({ vm }) => vm.name);
  const added = vms.filter((vm) => !leaving.includes(vm));
  return {
    blocks: [
      {
        heading:
          from === into ? `Restore ${from} from ${backup.name}?` : `Restore a copy of ${from} into ${into}?`,
      },
      { text: 'The backup was begun', time: startedAt },
      ...(leaving.length > 0
        ? [
            `Replaces ${firstFew(leaving)}, once an admin has typed ${leaving.length === 1 ? 'its' : "the namespace's"} name.`,
          ]
        : []),
      ...(added.length > 0 ? [`Brings back ${firstFew(added)}.`] : []),
      ...(from === into
        ? []
        : ['A copied VM gets new MAC addresses and a new firmware UUID, and stays off until it is started.']),
      ...(kept.length > 0 ? [`Leaves ${firstFew(kept)} as it is.`] : []),
      "Whatever else exists is skipped, and the rest is created. Once begun, a restore can't be cancelled.",
    ],
    warnings,
    label: leaving.length > 0 ? 'Confirm plan' : 'Confirm restore',
    disturbs: vms.map((vm) => `${into}/${vm}`),
    boundTo: [backup.uid, from, into, replaced.map(({ objects }) => objects), kept],
  };
}

async function conclude(cluster: Cluster, facts: RestoreFacts, name: VeleroName): Promise<Conclusion> {
  const { kube } = cluster;
  const { backup, from, into } = facts;
  const restore =
    (await getRestore(kube, name)) ?? raise(new Failure(`The restore ${name.name} has been deleted.`));
  const { phase, warnings } = restore.status;
  const [read, downloads] = await Promise.all([
    phase === 'FailedValidation'
      ? { unread: '' }
      : readRestoreReport(kube, name, locationOf(await veleroOf(cluster), facts.location)),
    listTransfers(kube, 'restore', name),
  ]);
  const report = 'unread' in read ? undefined : read;
  const vms = await readRestoredVms(cluster, facts, await vmsRestored(cluster, facts, name));
  const skipped = report?.items
    .filter((item) => item.action === 'skipped' && !isRoutine(item))
    .map(({ kind, name: own }) => `${kind} ${own}`);
  const quote = whyFailed(restore) ?? report?.errors[0];
  const blocks: Block[] = [
    ...listed(
      '⚠️ Its data did not arrive:',
      [...failedTransfers(downloads)].map(([claim, why]) => `${claim} (${truncate(why, 120)})`),
      3,
    ),
    ...(quote ? [{ quote: truncate(quote, 200) }] : []),
    ...describeRestoredVms(cluster.name, vms, phase === 'Completed'),
    ...(skipped
      ? listed('Skipped, since they exist:', skipped, 4)
      : [
          `Slipway can't read the bucket to see what was skipped. Velero counts ${count(warnings, 'warning')}.`,
        ]),
    ...(skipped && skipped.length > 5
      ? [{ details: bullets(skipped, 200), label: 'All that was skipped' }]
      : []),
  ];
  if (phase !== 'Completed' || vms.some(isAmiss))
    throw new Failure(
      `The restore ${name.name} ${phase === 'Completed' ? 'is over, but not all is well' : `ended ${phase}`}.`,
      {
        details: [...blocks, showBackup(cluster.name, backup.name)],
      },
    );
  return {
    blocks: [
      from === into ? `Restored ${into} from ${backup.name}.` : `Restored a copy of ${from} into ${into}.`,
      ...blocks,
    ],
    result: {
      restore: name.name,
      namespace: into,
      vms: vms.map(({ vm, state }) => ({ vm, state })),
      skipped: skipped ?? null,
    },
  };
}

export async function restoreWithVelero(
  run: RunContext,
  cluster: Cluster,
  backup: VeleroName,
  given: RestoreInput,
): Promise<Conclusion> {
  const restore = { namespace: backup.namespace, name: nameFor(backup.name, run.runId) };
  const { facts } = await run.phase<RestoreFacts>({
    id: 'velero',
    async observe() {
      const found =
        (await getBackup(cluster.kube, backup)) ??
        raise(new Refusal(`The backup ${backup.name} has been deleted.`));
      return await observeRestore(cluster, found, given);
    },
    touches: ({ into, vms = [] }) => [
      touchOfBackup(cluster.name, backup.name),
      { cluster: cluster.name, object: `backups/${into}` },
      ...vms.map((name) => touchOf(cluster.name, { namespace: into, name })),
    ],
    plan,
    steps: (seen) => restoreSteps(cluster, seen, given, restore),
  });
  return await conclude(cluster, facts, restore);
}
