import { z } from 'zod';
import type { Block } from '../../../src/common/blocks.ts';
import { firstFew } from '../../../src/common/format.ts';
import { whyNotRunning } from '../../../src/kube/kubevirt/running.ts';
import { getInstance, getVm, needsStart, type Vm } from '../../../src/kube/kubevirt/vms.ts';
import { retry, skipped, warned } from '../../../src/runs/api/index.ts';
import { explainVm, startVm } from '../../problems/buttons.ts';
import { nodeOfVm } from '../../vm/find.ts';
import type { Cluster, Step } from '../../world.ts';
import { backupInput } from '../find.ts';

// What a restore by Velero and one by Harvester share.

export const restoreInput = backupInput.extend({
  into: z.string().optional(),
  from: z.string().optional(),
  vm: z.string().optional(),
});
export type RestoreInput = z.output<typeof restoreInput>;

export const MAC_ANNOTATION = 'harvesterhci.io/mac-address';

/** For the VMs that are meant to run. One that doesn't is reported at the end. */
export function awaitVms({ kube, config }: Cluster, namespace: string, names: () => Promise<string[]>): Step {
  return {
    id: 'vms',
    title: 'Wait for the VMs to run',
    effect: 'read',
    canBeLeft: true,
    timeoutMs: config.timeouts.gate,
    async act() {
      for (const name of await names()) {
        const [vm, instance] = await Promise.all([
          getVm(kube, { namespace, name }),
          getInstance(kube, { namespace, name }),
        ]);
        const why =
          vm && !needsStart(vm) && (instance ? await whyNotRunning(kube, instance) : 'has not started');
        if (why) return retry(`${name} ${why}`);
      }
      return skipped();
    },
    onTimeout: async (_, reason) => warned(reason),
  };
}

function identityOf({ metadata, spec }: Vm): string[] {
  const { devices, firmware } = spec.template.spec.domain ?? {};
  const remembered = metadata.annotations[MAC_ANNOTATION]?.match(/[\da-f]{2}(:[\da-f]{2}){5}/gi) ?? [];
  const macs = devices?.interfaces.flatMap(({ macAddress }) => macAddress ?? []) ?? [];
  return [...remembered, ...macs, ...(firmware?.uuid ? [firmware.uuid] : [])].map((one) => one.toLowerCase());
}

export interface RestoredVm {
  vm: string;
  state: 'running' | 'off' | 'down' | 'missing';
  /** What a copy has in common with its original, and must not. */
  clashes: string[];
}

export function readRestoredVms(
  { kube }: Cluster,
  { from, into }: { from: string; into: string },
  names: string[],
): Promise<RestoredVm[]> {
  const read = async (name: string): Promise<RestoredVm> => {
    const [vm, original, node] = await Promise.all([
      getVm(kube, { namespace: into, name }),
      from === into ? undefined : getVm(kube, { namespace: from, name }),
      nodeOfVm(kube, { namespace: into, name }),
    ]);
    return {
      vm: `${into}/${name}`,
      state: !vm ? 'missing' : node ? 'running' : needsStart(vm) ? 'off' : 'down',
      clashes:
        vm && original
          ? [...new Set(identityOf(vm))].filter((one) => identityOf(original).includes(one))
          : [],
    };
  };
  return Promise.all(names.map(read));
}

export const isAmiss = ({ state, clashes }: RestoredVm): boolean =>
  state === 'down' || state === 'missing' || clashes.length > 0;

/** `isWhole`: all the data has arrived, so a VM that is off is fit to start. */
export function describeRestoredVms(cluster: string, vms: RestoredVm[], isWhole = true): Block[] {
  const that = (wanted: RestoredVm['state']): string[] =>
    vms.filter(({ state }) => state === wanted).map(({ vm }) => vm);
  const line = (title: string, names: string[]): string[] =>
    names.length > 0 ? [`${title}: ${firstFew(names)}.`] : [];
  return [
    ...line('⚠️ Not restored', that('missing')),
    ...line("⚠️ Restored, and doesn't run", that('down')),
    ...vms.flatMap(({ vm, clashes }) =>
      clashes[0] ? `⚠️ ${vm} has ${clashes[0]}, as its original does. Change that before both run.` : [],
    ),
    ...line('Running', that('running')),
    ...line('Off', that('off')),
    ...that('down').map((vm) => explainVm(cluster, vm)),
    ...vms
      .filter((one) => isWhole && one.state === 'off' && !isAmiss(one))
      .map(({ vm }) => startVm(cluster, vm)),
  ];
}
