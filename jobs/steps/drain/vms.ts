import { Refusal } from '../../../src/common/errors.ts';
import {
  finishStart,
  getInstance,
  getVm,
  haltVm,
  isHalted,
  needsStart,
  startVm,
} from '../../../src/kube/kubevirt/vms.ts';
import { done, retry } from '../../../src/runs/api/index.ts';
import type { Step } from '../../world.ts';
import { type VmFate, vmLabel } from './facts.ts';
import { apiFor, type ClusterNode } from './node.ts';

type NamedVm = Pick<VmFate, 'namespace' | 'name' | 'uid' | 'restarts'>;

/** A node, or with no name a whole cluster. */
type Place = Pick<ClusterNode, 'cluster' | 'via'> & { name?: string };

const namesOf = (vms: NamedVm[]): string =>
  vms.length > 5 ? `${vms.length} VMs` : vms.map(vmLabel).join(', ');

/** Shuts down the VMs that the plan named, and waits until they are off. */
export function stopVms(target: Place, vms: NamedVm[], timeoutMs: number): Step {
  return {
    id: 'stop-vms',
    title: `Shut down ${namesOf(vms)}`,
    effect: 'reversible',
    timeoutMs,
    disrupts: {
      action: 'stop',
      cluster: target.cluster,
      vms: vms.map(({ namespace, name }) => ({ namespace, name })),
    },
    undo: [{ ...startVms(target, vms), timeoutMs }],
    async act(step) {
      const api = apiFor(step, target);
      const running: NamedVm[] = [];
      for (const named of vms) {
        const vm = await getVm(api, named);
        if (vm && vm.metadata.uid !== named.uid)
          throw new Refusal(`The VM ${vmLabel(named)} has been replaced since the plan was made.`);
        if (vm && !isHalted(vm)) await haltVm(api, vm, named.restarts && target.name);
        if (await getInstance(api, named)) running.push(named);
      }
      return running.length > 0
        ? retry(`${namesOf(running)} is still shutting down`)
        : done(`Shut down ${namesOf(vms)}`);
    },
  };
}

/** Done once KubeVirt has made their instances. Whether they then find a node is for /cluster health to say. */
export function startVms(target: Place, vms: NamedVm[]): Step {
  return {
    id: 'start-vms',
    title: `Start ${namesOf(vms)}`,
    effect: 'reversible',
    async act(step) {
      const api = apiFor(step, target);
      const waiting: NamedVm[] = [];
      for (const named of vms) {
        const vm = await getVm(api, named);
        if (!vm || vm.metadata.uid !== named.uid) continue;
        const instance = await getInstance(api, named);
        // KubeVirt starts a `RerunOnFailure` VM only if it gets that strategy after its old instance has gone.
        const isShuttingDown = instance?.metadata.deletionTimestamp !== undefined;
        const isDue = !isShuttingDown && (instance ? isHalted(vm) : needsStart(vm));
        if (isDue) await startVm(api, vm);
        if (isDue || isShuttingDown || !instance) waiting.push(named);
        else await finishStart(api, vm);
      }
      return waiting.length > 0
        ? retry(`${namesOf(waiting)} has not started`)
        : done(`Started ${namesOf(vms)}`);
    },
  };
}
