import { Failure } from '../../src/common/errors.ts';
import { getInstance, getVm, startVm } from '../../src/kube/kubevirt/vms.ts';
import { skipped } from '../../src/runs/api/index.ts';
import { explainVm } from '../problems/buttons.ts';
import { vmLabel } from '../steps/drain/vm-fates.ts';
import { startVms } from '../steps/drain/vms.ts';
import type { Runbook, Step } from '../world.ts';
import { findVm, nodeOfVm, refOf, touchOf, type VmInput, type VmRef, vmInput } from './find.ts';

interface Facts {
  vm: VmRef;
  isRunning: boolean;
}

/** One that was shut down from inside is not halted, and yet stays off. */
function wakeIfShutDown(cluster: string, named: VmRef): Step {
  return {
    id: 'wake',
    title: `Ask for ${vmLabel(named)} to run`,
    effect: 'reversible',
    async act({ world }) {
      const { kube } = world.cluster(cluster);
      const [vm, instance] = await Promise.all([getVm(kube, named), getInstance(kube, named)]);
      const isOff = !instance || ['Succeeded', 'Failed'].includes(instance.status.phase);
      if (vm?.metadata.uid === named.uid && vm.spec.runStrategy === 'RerunOnFailure' && isOff)
        await startVm(kube, vm);
      return skipped();
    },
  };
}

export const vmStart: Runbook<VmInput> = {
  name: 'vm-start',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input: vmInput,
  title: ({ vm }) => `Start the VM ${vm}`,

  async run(run, { cluster, vm: typed }) {
    const { kube } = run.world.cluster(cluster);
    const { facts } = await run.phase<Facts>({
      id: 'start',
      async observe({ world }) {
        const vm = refOf(await findVm(world.cluster(cluster), typed));
        return { vm, isRunning: (await nodeOfVm(kube, vm)) !== undefined };
      },
      // The cluster's lock too, so that it can't start in the middle of a shutdown.
      touches: ({ vm }) => [{ cluster }, touchOf(cluster, vm)],
      plan: ({ vm, isRunning: runs }) =>
        runs
          ? undefined
          : {
              blocks: [
                { heading: `Start the VM ${vmLabel(vm)}?` },
                'It boots on any node that has room for it.',
              ],
              label: 'Confirm start',
              disturbs: [vmLabel(vm)],
              boundTo: vm,
            },
      steps: ({ vm, isRunning: runs }) =>
        runs ? [] : [wakeIfShutDown(cluster, vm), startVms({ cluster }, [vm])],
    });
    const name = vmLabel(facts.vm);
    const node = await nodeOfVm(kube, facts.vm);
    if (!node) throw new Failure(`The VM ${name} doesn't run yet.`, { details: [explainVm(cluster, name)] });
    return {
      blocks: [
        facts.isRunning
          ? `The VM ${name} has an instance on ${node} already. Nothing to do.`
          : `The VM ${name} runs on ${node}.`,
      ],
      result: { vm: name, node, changed: !facts.isRunning },
    };
  },
};
