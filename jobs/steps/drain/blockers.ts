import { messageOf } from '../../../src/common/errors.ts';
import type { KubeApi } from '../../../src/kube/api.ts';
import { type Budget, budgetObjection, listBudgets } from '../../../src/kube/drain/budgets.ts';
import { isFinished, workloadOf } from '../../../src/kube/drain/filters.ts';
import { whyItCannotMigrate } from '../../../src/kube/kubevirt/migration.ts';
import { getInstance, vmOf } from '../../../src/kube/kubevirt/vms.ts';
import { isInstanceManager, whatHoldsInstanceManager } from '../../../src/kube/longhorn/volumes.ts';
import { listNodes } from '../../../src/kube/nodes.ts';
import { fullName, type Pod } from '../../../src/kube/objects.ts';
import { vmLabel } from './vm-fates.ts';

/** Read afresh before each eviction, because under `LiveMigrateIfPossible` one that can't migrate is shut down. */
export async function vmObjection(api: KubeApi, pod: Pod): Promise<string | undefined> {
  const vm = isFinished(pod) || pod.metadata.deletionTimestamp ? undefined : vmOf(pod);
  const instance = vm && (await getInstance(api, vm));
  if (!vm || !instance || instance.status.nodeName !== pod.spec.nodeName) return undefined;
  const reason = whyItCannotMigrate(instance, pod, await listNodes(api));
  return (
    reason &&
    `the VM ${vmLabel(vm)} can't migrate: ${reason}. Fix that or stop the VM, or cancel and use force:true`
  );
}

async function causeFor(
  api: KubeApi,
  pod: Pod,
  budgets: Budget[],
  stranded: Pod[],
): Promise<string | undefined> {
  const { deletionTimestamp, finalizers } = pod.metadata;
  if (deletionTimestamp) {
    return finalizers.length > 0
      ? `it is terminating, held by the finalizer ${finalizers.join(', ')}. Check that finalizer's controller`
      : 'it is still terminating. Wait, or check the kubelet';
  }
  if (vmOf(pod)) return (await vmObjection(api, pod)) ?? 'its VM is still migrating. Keep waiting';
  const held = isInstanceManager(pod) && (await whatHoldsInstanceManager(api, pod.spec.nodeName ?? ''));
  if (held) return held;
  return budgetObjection(pod, budgets, stranded);
}

/** For each pod that won't leave: the pod, the cause and the remedy. */
export async function explainBlockers(
  api: KubeApi,
  blockers: { pod: Pod; cause?: string }[],
  strandedReplicas: Record<string, number>,
): Promise<string[]> {
  if (blockers.length === 0) return [];
  const budgets = await listBudgets(api).catch(() => []);
  const stranded = blockers.map(({ pod }) => pod).filter((pod) => workloadOf(pod) in strandedReplicas);
  return await Promise.all(
    blockers.map(
      async ({ pod, cause = 'it has not been evicted yet' }) =>
        `${fullName(pod)}: ${(await causeFor(api, pod, budgets, stranded).catch(messageOf)) ?? cause}.`,
    ),
  );
}
