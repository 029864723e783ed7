import { getInstance, isHalted } from '../../src/kube/kubevirt/vms.ts';
import { startVm } from '../problems/buttons.ts';
import { vmLabel } from '../steps/drain/vm-fates.ts';
import { stopVms } from '../steps/drain/vms.ts';
import type { Runbook } from '../world.ts';
import { findVm, refOf, touchOf, type VmInput, type VmRef, vmInput } from './find.ts';

interface Facts {
  vm: VmRef;
  isOff: boolean;
  node?: string;
}

export const vmStop: Runbook<VmInput> = {
  name: 'vm-stop',
  version: 1,
  kind: 'change',
  input: vmInput,
  title: ({ vm }) => `Stop the VM ${vm}`,

  async run(run, { cluster, vm: typed }) {
    const { kube, config } = run.world.cluster(cluster);
    const { facts } = await run.phase<Facts>({
      id: 'stop',
      async observe({ world }) {
        const vm = await findVm(world.cluster(cluster), typed);
        const instance = await getInstance(kube, vm.metadata);
        return { vm: refOf(vm), isOff: isHalted(vm) && !instance, node: instance?.status.nodeName };
      },
      touches: ({ vm }) => [touchOf(cluster, vm)],
      plan: ({ vm, isOff, node }) =>
        isOff
          ? undefined
          : {
              blocks: [
                { heading: `Stop the VM ${vmLabel(vm)}?` },
                node
                  ? `It is on ${node}. Its guest is asked to shut down.`
                  : "It doesn't run now, but is meant to.",
                'It stays off until it is started.',
              ],
              label: 'Confirm stop',
              disturbs: [vmLabel(vm)],
              boundTo: vm,
            },
      steps: ({ vm, isOff }) => (isOff ? [] : [stopVms({ cluster }, [vm], config.timeouts.drain)]),
    });
    const name = vmLabel(facts.vm);
    return {
      blocks: [
        `The VM ${name} is off${facts.isOff ? ' already. Nothing to do.' : '.'}`,
        startVm(cluster, name),
      ],
      result: { vm: name, changed: !facts.isOff },
    };
  },
};
