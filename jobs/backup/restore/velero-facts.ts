import { z } from 'zod';
import { Refusal, UsageError } from '../../../src/common/errors.ts';
import { firstFew } from '../../../src/common/format.ts';
import { pickName } from '../../../src/common/names.ts';
import { claimPath, listClaims } from '../../../src/kube/claims.ts';
import { isFinished } from '../../../src/kube/drain/filters.ts';
import { claimsOfVm, isHalted, listVms, type Vm, vmOf, vmPath } from '../../../src/kube/kubevirt/vms.ts';
import { listPods } from '../../../src/kube/nodes.ts';
import { metadata } from '../../../src/kube/objects.ts';
import { lacksOf, locationOf } from '../../../src/kube/velero/installation.ts';
import { type Backup, namespacesOf, startOf, type VeleroName } from '../../../src/kube/velero/objects.ts';
import {
  type BackupReport,
  emptyClaimsIn,
  hasDataOf,
  itemsOfKind,
  readBackupReport,
} from '../../../src/kube/velero/reports.ts';
import { refOf, type VmRef } from '../../vm/find.ts';
import type { Cluster } from '../../world.ts';
import { requireNothingLacking, veleroOf } from '../find.ts';
import type { RestoreInput } from './common.ts';

/** A live VM that has to go first, since Velero skips whatever exists. */
export interface Replaced {
  vm: VmRef;
  isOn: boolean;
  claims: string[];
  /** The VM, its DataVolumes and its claims, in the order of their deletion. */
  objects: { path: string; uid: string }[];
}

export interface RestoreFacts {
  backup: VeleroName & { uid: string };
  startedAt: number;
  location?: string;
  from: string;
  into: string;
  /** Those that it brings back. Absent if its bucket can't be read. */
  vms?: string[];
  replaced: Replaced[];
  /** VMs that exist and stay. */
  kept: string[];
  warnings: string[];
}

function sourceOf(
  { metadata: { name }, spec }: Backup,
  report: BackupReport | undefined,
  typed: string | undefined,
): string {
  const held = report
    ? [...new Set(report.items.flatMap(({ namespace }) => namespace || []))]
    : namespacesOf(spec);
  if (typed) return held ? pickName('namespace', typed, held) : typed;
  if (held?.length === 1 && held[0]) return held[0];
  throw new UsageError(
    `${name} has several namespaces${held ? `: ${firstFew(held)}` : ''}. Name one with from.`,
  );
}

async function toReplace(
  { kube }: Cluster,
  vm: Vm,
  report: BackupReport,
  from: string,
  leaving: string[],
): Promise<Replaced> {
  const { namespace, name, uid } = vm.metadata;
  const dataVolumes = `/apis/cdi.kubevirt.io/v1beta1/namespaces/${namespace}/datavolumes`;
  const [allClaims, allVms, pods, allDataVolumes = []] = await Promise.all([
    listClaims(kube, namespace),
    listVms(kube),
    listPods(kube, namespace),
    kube.listIfServed(dataVolumes, z.object({ metadata })),
  ]);
  const held = itemsOfKind(report, 'PersistentVolumeClaim', from).map((item) => item.name);
  const claims = allClaims.filter(
    (claim) => claimsOfVm(vm).includes(claim.name) && held.includes(claim.name),
  );
  for (const { name: claim } of claims) {
    if (!hasDataOf(report, from, claim))
      throw new Refusal(`The backup lacks the data of ${claim}, so it can't replace ${name}.`);
    const users = [
      ...allVms
        .filter((other) => other.metadata.namespace === namespace && claimsOfVm(other).includes(claim))
        .map((other) => other.metadata.name),
      ...pods
        .filter(
          (pod) => !isFinished(pod) && !vmOf(pod) && pod.metadata.labels['kubevirt.io'] !== 'hotplug-disk',
        )
        .filter(({ spec }) =>
          spec.volumes.some(({ persistentVolumeClaim }) => persistentVolumeClaim?.claimName === claim),
        )
        .map((pod) => pod.metadata.name),
    ].filter((user) => !leaving.includes(user));
    if (users.length > 0)
      throw new Refusal(`${claim} can't be replaced, since ${firstFew(users)} uses it too.`);
  }
  const names = claims.map((claim) => claim.name);
  return {
    vm: refOf(vm),
    isOn: !isHalted(vm),
    claims: names,
    objects: [
      { path: vmPath(vm.metadata), uid },
      ...allDataVolumes
        .filter((one) => names.includes(one.metadata.name))
        .map((one) => ({ path: `${dataVolumes}/${one.metadata.name}`, uid: one.metadata.uid })),
      ...claims.map((claim) => ({ path: claimPath(namespace, claim.name), uid: claim.uid })),
    ],
  };
}

function warningsAbout(backup: Backup, report: BackupReport | undefined, from: string): string[] {
  if (!report)
    return ["Slipway can't read the backup's bucket, so it can't say what is in it, and replaces nothing."];
  const empty = emptyClaimsIn(report).filter(({ namespace }) => namespace === from);
  if (empty.length > 0) return [`The backup lacks the data of ${firstFew(empty.map(({ name }) => name))}.`];
  return backup.status.phase === 'Completed'
    ? []
    : [`The backup ended ${backup.status.phase}, so something is missing from it.`];
}

export async function observeRestore(
  cluster: Cluster,
  backup: Backup,
  given: RestoreInput,
): Promise<RestoreFacts> {
  const { namespace, name, uid } = backup.metadata;
  const { phase } = backup.status;
  if (!['Completed', 'PartiallyFailed'].includes(phase))
    throw new Refusal(`${name} is ${phase}, so it can't be restored.`);
  const [velero, location] = [await veleroOf(cluster), backup.spec.storageLocation];
  const needs = { location, writes: false, hasVms: false, movesData: false };
  requireNothingLacking(lacksOf(velero, needs));
  const read = await readBackupReport(cluster.kube, backup.metadata, locationOf(velero, location));
  const report = 'unread' in read ? undefined : read;
  const from = sourceOf(backup, report, given.from);
  const into = given.into ?? from;
  const held = report && itemsOfKind(report, 'VirtualMachine', from).map((item) => item.name);
  const movesData = report?.volumes.some(({ bytes }) => bytes !== undefined) ?? true;
  requireNothingLacking(lacksOf(velero, { ...needs, hasVms: held?.length !== 0, movesData }));
  if (given.vm && !held)
    throw new Refusal(
      `Slipway can't read the bucket, so it can't tell whether ${name} has all of ${given.vm}.`,
      { details: 'unread' in read ? [read.unread] : [] },
    );

  const only = given.vm && pickName('VM of that backup', given.vm.replace(/.*\//, ''), held ?? []);
  const live = (await listVms(cluster.kube)).filter(
    (vm) => vm.metadata.namespace === into && (held?.includes(vm.metadata.name) ?? true),
  );
  const leaving = live.map((vm) => vm.metadata.name).filter((vm) => held && (!only || vm === only));
  const kept = live.map((vm) => vm.metadata.name).filter((vm) => !leaving.includes(vm));
  const replaced = await Promise.all(
    report
      ? live
          .filter((vm) => leaving.includes(vm.metadata.name))
          .map((vm) => toReplace(cluster, vm, report, from, leaving))
      : [],
  );
  // Such as the disk of a VM that was deleted, which would come back with today's data.
  const accounted = [
    ...replaced.flatMap(({ claims }) => claims),
    ...live.filter((vm) => kept.includes(vm.metadata.name)).flatMap(claimsOfVm),
  ];
  const stale = (await listClaims(cluster.kube, into))
    .map((claim) => claim.name)
    .filter((claim) => report && hasDataOf(report, from, claim) && !accounted.includes(claim));
  return {
    ...{ backup: { namespace, name, uid }, startedAt: startOf(backup), location, from, into, kept },
    vms: held?.filter((vm) => !kept.includes(vm)),
    replaced,
    warnings: [
      ...warningsAbout(backup, report, from),
      ...stale.map(
        (claim) =>
          `The volume ${claim} exists, so it keeps its present data. Delete it first to get the backup's.`,
      ),
    ],
  };
}
