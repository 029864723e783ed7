import { z } from 'zod';
import { Refusal } from '../../src/common/errors.ts';
import { formatBytes, MIB } from '../../src/common/format.ts';
import { readHarvesterVersion } from '../../src/kube/harvester/settings.ts';
import { type Vm, vmPath } from '../../src/kube/kubevirt/vms.ts';
import { quantity } from '../../src/kube/scheduling/requests.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { restartVm } from '../problems/buttons.ts';
import { vmLabel } from '../steps/drain/vm-fates.ts';
import { type Field, setValue } from '../steps/set-value.ts';
import type { Cluster, Runbook } from '../world.ts';
import { findVm, nodeOfVm, plannedVm, refOf, touchOf, type VmRef, vmInput } from './find.ts';

const RESERVED_MEMORY = 'harvesterhci.io/reservedMemory';

const input = vmInput.extend({ mebibytes: z.number() });
type Input = z.output<typeof input>;

interface Facts {
  vm: VmRef;
  limit: number;
  reservedNow: number;
  /** Harvester works the guest's memory out from an annotation. Elsewhere it is set directly. */
  isHarvester: boolean;
  from: string;
  to: string;
}

const guestMemoryOf = ({ spec }: Vm): string => spec.template.spec.domain?.memory?.guest ?? '';
const limitOf = ({ spec }: Vm): number => quantity(spec.template.spec.domain?.resources?.limits?.memory);

/** In bytes, whichever way it is stored. */
export function reservedIn(vm: Vm): number {
  const guest = quantity(guestMemoryOf(vm));
  return (
    quantity(vm.metadata.annotations[RESERVED_MEMORY]) || (guest > 0 ? Math.max(0, limitOf(vm) - guest) : 0)
  );
}

const storedIn = (vm: Vm, isHarvester: boolean): string =>
  isHarvester ? (vm.metadata.annotations[RESERVED_MEMORY] ?? '') : guestMemoryOf(vm);

function fieldOf({ kube }: Cluster, { vm, isHarvester }: Facts): Field {
  return {
    name: `the ${isHarvester ? 'reserved' : "guest's"} memory of ${vmLabel(vm)}`,
    read: async () => storedIn(await plannedVm(kube, vm), isHarvester),
    write: (_, value) =>
      kube.merge(vmPath(vm), {
        metadata: {
          uid: vm.uid,
          annotations: isHarvester ? { [RESERVED_MEMORY]: value || null } : undefined,
        },
        spec: isHarvester
          ? undefined
          : { template: { spec: { domain: { memory: { guest: value || null } } } } },
      }),
  };
}

async function observe(cluster: Cluster, { vm: typed, mebibytes }: Input): Promise<Facts> {
  const [vm, version] = await Promise.all([findVm(cluster, typed), readHarvesterVersion(cluster.kube)]);
  const name = vmLabel(vm.metadata);
  const limit = limitOf(vm);
  if (limit === 0)
    throw new Refusal(`The VM ${name} has no memory limit, so there is nothing to reserve from.`);
  if (mebibytes * MIB >= limit)
    throw new Refusal(`${name} has ${formatBytes(limit)} in all, so what is reserved must be less.`);
  const isHarvester = version !== undefined;
  const wanted = mebibytes === 0 ? '' : `${isHarvester ? mebibytes : Math.floor(limit / MIB) - mebibytes}Mi`;
  const from = storedIn(vm, isHarvester);
  return {
    vm: refOf(vm),
    limit,
    reservedNow: reservedIn(vm),
    isHarvester,
    from,
    to: quantity(from) === quantity(wanted) ? from : wanted,
  };
}

function plan({ vm, limit, reservedNow, from, to }: Facts, mebibytes: number): Plan | undefined {
  if (from === to) return undefined;
  const reserved = mebibytes * MIB;
  return {
    blocks: [
      { heading: `Reserve ${reserved > 0 ? formatBytes(reserved) : 'none'} of ${vmLabel(vm)}'s memory?` },
      ...(reserved > 0
        ? [
            `Of its ${formatBytes(limit)}, the guest then gets ${formatBytes(limit - reserved)}. The rest is for QEMU.`,
          ]
        : []),
      ...(reservedNow > 0 ? [`${formatBytes(reservedNow)} is reserved now.`] : []),
      'It takes effect when the VM next starts. Nothing is restarted now.',
    ],
    label: 'Confirm change',
    boundTo: [vm, limit, from, to],
  };
}

export const vmReserveMemory: Runbook<Input> = {
  name: 'vm-reserve-memory',
  version: 1,
  kind: 'change',
  input,
  title: ({ vm }) => `Reserve memory of the VM ${vm}`,

  async run(run, given) {
    const cluster = run.world.cluster(given.cluster);
    const { facts } = await run.phase<Facts>({
      id: 'reserve',
      observe: () => observe(cluster, given),
      touches: ({ vm }) => [touchOf(cluster.name, vm)],
      plan: (seen) => plan(seen, given.mebibytes),
      steps: (seen) => (seen.from === seen.to ? [] : [setValue(fieldOf(cluster, seen), seen.from, seen.to)]),
    });
    const { vm, limit, from, to } = facts;
    const name = vmLabel(vm);
    const guest = quantity(guestMemoryOf(await plannedVm(cluster.kube, vm))) || limit;
    const needsRestart = from !== to && (await nodeOfVm(cluster.kube, vm)) !== undefined;
    return {
      blocks: [
        `${name} is set to give its guest ${formatBytes(guest)} of ${formatBytes(limit)}${from === to ? ' already. Nothing to do.' : '.'}`,
        ...(needsRestart ? ['That needs a restart to take effect.', restartVm(cluster.name, name)] : []),
      ],
      result: { vm: name, guestBytes: guest, limitBytes: limit, needsRestart },
    };
  },
};
