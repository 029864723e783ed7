import { type Block, bullets, listed } from '../../../src/common/blocks.ts';
import { Failure, raise } from '../../../src/common/errors.ts';
import { count, firstFew, formatBytes, truncate } from '../../../src/common/format.ts';
import { listEnforcedPolicies } from '../../../src/kube/admission-policies.ts';
import { unlessForbidden } from '../../../src/kube/api.ts';
import { listClaims } from '../../../src/kube/claims.ts';
import { fieldsOf, readSetting } from '../../../src/kube/harvester/settings.ts';
import { claimsOfVm, cloudInitSecretsOf, vmOf, vmPath } from '../../../src/kube/kubevirt/vms.ts';
import { nameFor } from '../../../src/kube/objects.ts';
import {
  lacksOf,
  listSnapshotClasses,
  locationOf,
  pluginFollowsSecrets,
  snapshotClassLacks,
} from '../../../src/kube/velero/installation.ts';
import {
  type Backup,
  getBackup,
  INCOMPLETE_ANNOTATION,
  listTransfers,
  pathOf,
  whyFailed,
} from '../../../src/kube/velero/objects.ts';
import { hasDataOf, itemsOfKind, readBackupReport } from '../../../src/kube/velero/reports.ts';
import { type Conclusion, type Memo, type Plan, skipped } from '../../../src/runs/api/index.ts';
import { EXEC_POLICY } from '../../cluster/advisories/list.ts';
import { showBackup } from '../../problems/buttons.ts';
import type { Cluster, RunContext, Step } from '../../world.ts';
import { requireNothingLacking, touchOfBackup, veleroOf } from '../find.ts';
import { describeFreezes, type Freeze, type Guest, hooksOn, judgeFreezes } from '../guests.ts';
import { bytesMoved, failedTransfers } from '../transfers.ts';
import { type CreateInput, readContents, subjectOf, warnOfAgents } from './contents.ts';
import { takeBackup, type VeleroBackup } from './velero-steps.ts';

/** On the Backup, for /backup show. */
export const FREEZES_ANNOTATION = 'slipway/freezes';

interface Facts extends VeleroBackup {
  bucket: string;
  vmUids: string[];
  /** Those whose data it should get. */
  claims: string[];
  guests: Guest[];
  hooksOfOtherPods: number;
  warnings: string[];
}

async function observe(cluster: Cluster, given: CreateInput, runId: string): Promise<Facts> {
  const { kube } = cluster;
  const { namespace } = given;
  const [{ vms, instances, pods, guests }, velero, classes, target, policies] = await Promise.all([
    readContents(cluster, given),
    veleroOf(cluster),
    listSnapshotClasses(kube),
    readSetting(kube, 'backup-target'),
    unlessForbidden(listEnforcedPolicies(kube)),
  ]);
  const only = given.vm ? vms[0] : undefined;
  const claims = (await listClaims(kube, namespace)).filter(
    ({ name, isBound }) => isBound && (!only || claimsOfVm(only).includes(name)),
  );
  // Outside Harvester, Longhorn's target is a setting of its own, which Slipway doesn't read.
  const hasBackupTarget = !target || Boolean(fieldsOf(target).type);
  requireNothingLacking([
    ...lacksOf(velero, { writes: true, hasVms: vms.length > 0, movesData: claims.length > 0 }),
    ...snapshotClassLacks(claims, classes, hasBackupTarget),
  ]);
  const location = locationOf(velero);
  const secrets = only && !pluginFollowsSecrets(velero) ? cloudInitSecretsOf(only) : [];
  return {
    namespace,
    backup: {
      namespace: velero.namespace,
      name: nameFor([namespace, only?.metadata.name ?? []].flat().join('-'), runId),
    },
    location: location?.metadata.name ?? '',
    bucket: location?.spec.objectStorage.bucket ?? '',
    vms: vms.map(({ metadata }) => metadata.name),
    vmUids: vms.map(({ metadata }) => metadata.uid),
    selection: only && {
      paths: [
        vmPath(only.metadata),
        ...secrets.map((name) => `/api/v1/namespaces/${namespace}/secrets/${name}`),
      ],
      instanceUid: instances[0]?.metadata.uid,
    },
    claims: claims.filter(({ driver }) => driver).map(({ name }) => name),
    guests,
    hooksOfOtherPods: pods
      .filter((pod) => !only && !vmOf(pod) && pod.status.phase === 'Running')
      .reduce((sum, pod) => sum + hooksOn(pod), 0),
    warnings: [
      ...warnOfAgents(guests),
      ...claims
        .filter(({ driver }) => !driver)
        .map(({ name }) => `The data of ${name} is left out: it is no CSI volume, so it has no snapshots.`),
      ...(guests.length > 0 && policies?.includes(EXEC_POLICY)
        ? [`The policy ${EXEC_POLICY} may deny Velero its freeze hooks, which would fail the backup.`]
        : []),
    ],
  };
}

function plan(given: CreateInput, { location, bucket, vms, vmUids, claims, guests, warnings }: Facts): Plan {
  const frozen = guests.filter(({ hasAgent }) => hasAgent).map(({ name }) => name);
  return {
    blocks: [
      { heading: `Back up ${subjectOf(given)}?` },
      `Velero copies ${count(vms.length, 'VM')} and ${count(claims.length, 'volume')} to the bucket ${bucket}.`,
      ...(frozen.length > 0 ? [`Frozen for a moment, so that writes wait: ${firstFew(frozen)}.`] : []),
    ],
    warnings,
    label: 'Confirm backup',
    boundTo: [location, vmUids, claims],
  };
}

interface Verdict {
  phase: string;
  reason?: string;
  bytes: number;
  missing: string[];
  errors: string[];
  freezes: Freeze[];
  expiration?: string;
}

const verdictMemo: Memo<Verdict> = { key: 'verdict' };

async function judge(cluster: Cluster, given: CreateInput, facts: Facts, backup: Backup): Promise<Verdict> {
  const { kube } = cluster;
  const { namespace, claims, vms, guests, hooksOfOtherPods } = facts;
  const { phase, hookStatus, expiration } = backup.status;
  const location = locationOf(await veleroOf(cluster), facts.location);
  const [uploads, now, read] = await Promise.all([
    listTransfers(kube, 'backup', facts.backup),
    readContents(cluster, given).catch(() => undefined),
    phase === 'FailedValidation' ? { unread: '' } : readBackupReport(kube, facts.backup, location),
  ]);
  const [report, failed] = ['unread' in read ? undefined : read, failedTransfers(uploads)];
  const hasData = (claim: string): boolean =>
    report
      ? hasDataOf(report, namespace, claim)
      : !failed.has(claim) && uploads.some(({ spec }) => spec.sourcePVC === claim);
  const held = report ? itemsOfKind(report, 'VirtualMachine', namespace).map(({ name }) => name) : vms;
  const hooks = { attempted: hookStatus?.hooksAttempted ?? 0, failed: hookStatus?.hooksFailed ?? 0 };
  return {
    phase,
    reason: whyFailed(backup),
    bytes: bytesMoved(uploads),
    missing: [
      ...vms.filter((vm) => !held.includes(vm)).map((vm) => `the VM ${vm}`),
      ...claims
        .filter((claim) => !hasData(claim))
        .map(
          (claim) =>
            `the data of ${claim}${failed.has(claim) ? ` (${truncate(failed.get(claim) ?? '', 120)})` : ''}`,
        ),
    ],
    errors: report?.errors.slice(0, 20) ?? [],
    freezes: judgeFreezes(guests, now?.guests ?? [], {
      ...hooks,
      ofOtherPods: hooksOfOtherPods,
      errors: report?.errors,
    }),
    expiration: expiration ?? undefined,
  };
}

function readBack(cluster: Cluster, given: CreateInput, facts: Facts): Step {
  return {
    id: 'read-back',
    title: 'Read what the backup holds',
    effect: 'reversible',
    makesSafe: true,
    async act(step) {
      const backup =
        (await getBackup(cluster.kube, facts.backup)) ?? raise(new Failure('The backup has been deleted.'));
      const verdict = await judge(cluster, given, facts, backup);
      await step.remember(verdictMemo, verdict);
      const annotations = {
        ...(verdict.freezes.length > 0 && {
          [FREEZES_ANNOTATION]: describeFreezes(verdict.freezes).join('\n'),
        }),
        ...(verdict.missing.length > 0 && { [INCOMPLETE_ANNOTATION]: 'true' }),
      };
      if (Object.keys(annotations).length > 0)
        await cluster.kube.merge(pathOf('Backup', facts.backup), { metadata: { annotations } });
      return skipped();
    },
  };
}

function failureOf(
  cluster: string,
  name: string,
  { phase, reason, missing, errors, freezes }: Verdict,
): Failure {
  const isPartial = phase === 'PartiallyFailed' || phase === 'Completed';
  const details: Block[] = [
    ...(reason ? [{ quote: truncate(reason, 200) }] : []),
    ...(isPartial ? listed('It lacks:', missing, 5) : []),
    ...(isPartial && missing.length === 0 ? ['No VM or volume is seen to be missing.'] : []),
    ...(errors[0] ? [{ quote: truncate(errors[0], 200) }] : []),
    ...(isPartial ? describeFreezes(freezes) : []),
    showBackup(cluster, name),
    ...(errors.length > 1 ? [{ details: bullets(errors, errors.length), label: "Velero's errors" }] : []),
  ];
  return new Failure(
    phase === 'Completed'
      ? `The backup ${name} is incomplete, although Velero calls it Completed.`
      : `The backup ${name} ended ${phase}.`,
    { details },
  );
}

export async function backUpWithVelero(
  run: RunContext,
  cluster: Cluster,
  given: CreateInput,
): Promise<Conclusion> {
  const { facts, recall } = await run.phase<Facts>({
    id: 'velero',
    observe: () => observe(cluster, given, run.runId),
    touches: ({ namespace, backup }) => [
      { cluster: cluster.name, object: `backups/${namespace}` },
      touchOfBackup(cluster.name, backup.name),
    ],
    plan: (seen) => plan(given, seen),
    steps: (seen) => [...takeBackup(cluster, seen), readBack(cluster, given, seen)],
  });
  const { name } = facts.backup;
  const verdict = recall(verdictMemo) ?? raise(new Error('The backup was never read back'));
  const { phase, missing, bytes, freezes, expiration } = verdict;
  if (phase !== 'Completed' || missing.length > 0) throw failureOf(cluster.name, name, verdict);
  return {
    blocks: [
      `Backed up ${subjectOf(given)} as ${name}.`,
      `${formatBytes(bytes)} of ${count(facts.claims.length, 'volume')} went to ${facts.bucket}.`,
      ...describeFreezes(freezes),
      ...(expiration ? [{ text: 'It expires', time: Date.parse(expiration) }] : []),
      showBackup(cluster.name, name),
    ],
    result: {
      backups: [name],
      bytes,
      guests: freezes.map(({ vm, wasFrozen }) => ({ vm, frozen: wasFrozen })),
    },
  };
}
