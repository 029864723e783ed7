import { z } from 'zod';
import { UsageError } from '../../../src/common/errors.ts';
import { pickName } from '../../../src/common/names.ts';
import { VM_BACKUP_TYPES } from '../../../src/kube/harvester/vm-backups.ts';
import { type Instance, listInstances, listVms, type Vm } from '../../../src/kube/kubevirt/vms.ts';
import { listNamespaces } from '../../../src/kube/namespaces.ts';
import { listPods } from '../../../src/kube/nodes.ts';
import type { Pod } from '../../../src/kube/objects.ts';
import { findVm } from '../../vm/find.ts';
import type { Cluster } from '../../world.ts';
import { type Guest, guestsAmong } from '../guests.ts';

export const createInput = z.object({
  cluster: z.string(),
  namespace: z.string(),
  vm: z.string().optional(),
  /** Harvester's own, whether or not there is a Velero. */
  type: z.enum(VM_BACKUP_TYPES).optional(),
});
export type CreateInput = z.output<typeof createInput>;

export interface Contents {
  vms: Vm[];
  instances: Instance[];
  pods: Pod[];
  guests: Guest[];
}

/** What a backup of the namespace, or of one VM in it, would take now. */
export async function readContents(cluster: Cluster, { namespace, vm }: CreateInput): Promise<Contents> {
  const { kube } = cluster;
  pickName(
    'namespace',
    namespace,
    (await listNamespaces(kube)).map(({ name }) => name),
  );
  if (vm?.includes('/') && !vm.startsWith(`${namespace}/`))
    throw new UsageError(`The VM ${vm} is not in ${namespace}.`);
  const [all, allInstances = [], pods] = await Promise.all([
    vm ? findVm(cluster, vm.includes('/') ? vm : `${namespace}/${vm}`).then((one) => [one]) : listVms(kube),
    listInstances(kube),
    listPods(kube, namespace),
  ]);
  const vms = all.filter(({ metadata }) => metadata.namespace === namespace);
  const instances = allInstances.filter(
    ({ metadata }) =>
      metadata.namespace === namespace && vms.some((one) => one.metadata.name === metadata.name),
  );
  return { vms, instances, pods, guests: guestsAmong(instances, pods) };
}

export const subjectOf = ({ namespace, vm }: CreateInput): string =>
  vm ? `the VM ${namespace}/${vm.replace(/.*\//, '')}` : `the namespace ${namespace}`;

export function warnOfAgents(guests: Guest[]): string[] {
  return guests
    .filter(({ hasAgent }) => !hasAgent)
    .map(
      ({ name }) =>
        `${name} has no guest agent, so it can't be frozen. Its disks will be as after a power cut.`,
    );
}
