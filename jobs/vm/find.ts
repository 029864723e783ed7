import { z } from 'zod';
import { Refusal, raise, UsageError } from '../../src/common/errors.ts';
import { firstFew } from '../../src/common/format.ts';
import { normalise, unknownName } from '../../src/common/names.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { isRunning } from '../../src/kube/kubevirt/running.ts';
import {
  getInstance,
  getVm,
  type Instance,
  listInstances,
  listVms,
  type Vm,
  type VmName,
} from '../../src/kube/kubevirt/vms.ts';
import { fullName } from '../../src/kube/objects.ts';
import type { Touch } from '../../src/runs/api/index.ts';
import { vmLabel } from '../steps/drain/vm-fates.ts';
import type { Cluster } from '../world.ts';

export const vmInput = z.object({ cluster: z.string(), vm: z.string() });
export type VmInput = z.output<typeof vmInput>;

/** A VM as a plan saw it. */
export type VmRef = VmName & { uid: string };

export const refOf = ({ metadata: { namespace, name, uid } }: Vm): VmRef => ({ namespace, name, uid });

/** It takes no cluster lock: stopping or moving a VM is how a drain that holds that one gets unstuck. */
export const touchOf = (cluster: string, vm: VmName): Touch => ({ cluster, object: `vm/${vmLabel(vm)}` });

export async function requireKubeVirt({ name, kube }: Cluster): Promise<Instance[]> {
  return (await listInstances(kube)) ?? raise(new Refusal(`${name} has no KubeVirt, so it has no VMs.`));
}

/** By `namespace/name`, or by its name where that is unique. */
export async function findVm(cluster: Cluster, typed: string): Promise<Vm> {
  const all = await listVms(cluster.kube);
  if (all.length === 0) await requireKubeVirt(cluster);
  const found = all.filter((vm) => [fullName(vm), vm.metadata.name].includes(normalise(typed)));
  if (found.length > 1) throw new UsageError(`"${typed}" could be ${firstFew(found.map(fullName))}.`);
  const names = all.map((vm) => (typed.includes('/') ? fullName(vm) : vm.metadata.name));
  return found[0] ?? raise(unknownName('VM', typed, names));
}

export async function plannedVm(kube: KubeApi, planned: VmRef): Promise<Vm> {
  const vm = await getVm(kube, planned);
  if (vm?.metadata.uid === planned.uid) return vm;
  throw new Refusal(`The VM ${vmLabel(planned)} has been deleted or replaced since the plan was made.`);
}

/** Nothing unless it runs. */
export async function nodeOfVm(kube: KubeApi, vm: VmName): Promise<string | undefined> {
  const instance = await getInstance(kube, vm);
  return instance && isRunning(instance) ? instance.status.nodeName : undefined;
}
