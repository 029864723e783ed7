import { Failure, Refusal } from '../../src/common/errors.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { whyNotRunning } from '../../src/kube/kubevirt/running.ts';
import { getInstance, isHalted, restartVm } from '../../src/kube/kubevirt/vms.ts';
import { done, retry } from '../../src/runs/api/index.ts';
import * as buttons from '../problems/buttons.ts';
import { vmLabel } from '../steps/drain/vm-fates.ts';
import type { Cluster, Runbook, Step } from '../world.ts';
import { findVm, nodeOfVm, plannedVm, refOf, touchOf, type VmInput, type VmRef, vmInput } from './find.ts';

interface Facts {
  vm: VmRef;
  /** The boot that is to end. */
  instanceUid: string;
  node?: string;
}

async function observe(cluster: Cluster, typed: string): Promise<Facts> {
  const vm = await findVm(cluster, typed);
  const [name, instance] = [vmLabel(vm.metadata), await getInstance(cluster.kube, vm.metadata)];
  if (!instance || isHalted(vm))
    throw new Refusal(`The VM ${name} is off, so there is nothing to restart.`, {
      details: [buttons.startVm(cluster.name, name)],
    });
  if (vm.spec.runStrategy === 'Once')
    throw new Refusal(`KubeVirt won't restart ${name}, since its run strategy is Once.`);
  return { vm: refOf(vm), instanceUid: instance.metadata.uid, node: instance.status.nodeName };
}

async function isRestarting(kube: KubeApi, { vm, instanceUid }: Facts): Promise<boolean> {
  // In this order: KubeVirt drops the request only after it has acted on the instance.
  if ((await plannedVm(kube, vm)).status.stateChangeRequests.length > 0) return true;
  const instance = await getInstance(kube, vm);
  return instance?.metadata.uid !== instanceUid || instance.metadata.deletionTimestamp !== undefined;
}

function steps({ name: cluster, kube, config }: Cluster, facts: Facts): Step[] {
  const { vm, instanceUid } = facts;
  const name = vmLabel(vm);
  return [
    {
      id: 'restart',
      title: `Restart ${name}`,
      effect: 'reversible',
      disrupts: { action: 'restart', cluster, vms: [{ namespace: vm.namespace, name: vm.name }] },
      carriesOn: 'KubeVirt finishes the restart by itself.',
      isDone: () => isRestarting(kube, facts),
      act: () => restartVm(kube, vm).then(() => done(`Asked KubeVirt to restart ${name}`)),
    },
    {
      id: 'wait',
      title: `Wait until ${name} runs`,
      effect: 'read',
      timeoutMs: config.timeouts.drain + config.timeouts.gate,
      async act() {
        const instance = await getInstance(kube, vm);
        if (!instance) return retry(`${name} has not started`);
        const why =
          instance.metadata.uid === instanceUid
            ? 'is still shutting down'
            : await whyNotRunning(kube, instance);
        return why ? retry(`${name} ${why}`) : done(`${name} runs on ${instance.status.nodeName}`);
      },
      onTimeout: (_, reason) =>
        Promise.reject(new Failure(reason, { details: [buttons.explainVm(cluster, name)] })),
    },
  ];
}

export const vmRestart: Runbook<VmInput> = {
  name: 'vm-restart',
  version: 1,
  kind: 'change',
  input: vmInput,
  title: ({ vm }) => `Restart the VM ${vm}`,

  async run(run, given) {
    const cluster = run.world.cluster(given.cluster);
    const { facts } = await run.phase<Facts>({
      id: 'restart',
      observe: () => observe(cluster, given.vm),
      touches: ({ vm }) => [touchOf(cluster.name, vm)],
      plan: ({ vm, instanceUid, node }) => ({
        blocks: [
          { heading: `Restart the VM ${vmLabel(vm)}?` },
          `${node ? `It is on ${node}. ` : ''}It is down while its guest shuts down and boots, on any node that has room.`,
        ],
        label: 'Confirm restart',
        isRepair: !node,
        disturbs: [vmLabel(vm)],
        boundTo: [vm, instanceUid],
      }),
      steps: (seen) => steps(cluster, seen),
    });
    const [name, node] = [vmLabel(facts.vm), await nodeOfVm(cluster.kube, facts.vm)];
    if (!node)
      throw new Failure(`The VM ${name} came back, and is down again.`, {
        details: [buttons.explainVm(cluster.name, name)],
      });
    return { blocks: [`The VM ${name} has restarted, and runs on ${node}.`], result: { vm: name, node } };
  },
};
