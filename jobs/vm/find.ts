import { Refusal, raise, UsageError } from '../../src/common/errors.ts';
import { firstFew } from '../../src/common/format.ts';
import { normalise, unknownName } from '../../src/common/names.ts';
import { listInstances, listVms, type Vm } from '../../src/kube/kubevirt/vms.ts';
import { fullName } from '../../src/kube/objects.ts';
import type { Cluster } from '../world.ts';

/** By `namespace/name`, or by its name where that is unique. */
export async function findVm({ name: cluster, kube }: Cluster, typed: string): Promise<Vm> {
  const all = await listVms(kube);
  if (all.length === 0 && !(await listInstances(kube)))
    throw new Refusal(`${cluster} has no KubeVirt, so it has no VMs.`);
  const found = all.filter((vm) => [fullName(vm), vm.metadata.name].includes(normalise(typed)));
  if (found.length > 1) throw new UsageError(`"${typed}" could be ${firstFew(found.map(fullName))}.`);
  return (
    found[0] ??
    raise(
      unknownName(
        'VM',
        typed,
        all.map((vm) => (typed.includes('/') ? fullName(vm) : vm.metadata.name)),
      ),
    )
  );
}
