import { count } from '../../../src/common/format.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import {
  type Addon,
  getAddon,
  hasSettled,
  listAddons,
  switchAddon,
} from '../../../src/kube/harvester/addons.ts';
import { isHalted, listInstances, listVms } from '../../../src/kube/kubevirt/vms.ts';
import { type Attachment, readAttachments } from '../../../src/kube/longhorn/volumes.ts';
import { fullName, type Metadata } from '../../../src/kube/objects.ts';
import { done, retry, warned } from '../../../src/runs/api/index.ts';
import type { StoppedWorkloads } from '../../../src/state/shutdowns.ts';
import { askWhetherToWait, choseToGoOn } from '../../steps/ask-to-wait.ts';
import { vmLabel } from '../../steps/drain/vm-fates.ts';
import { startVms, stopVms } from '../../steps/drain/vms.ts';
import type { Cluster, Step } from '../../world.ts';
import { readRancher, resumeRancher, suspendRancher } from './rancher.ts';
import { awaitDetached, isOfVm } from './volumes.ts';

type Timeouts = ClusterConfig['timeouts'];

export interface RunningWorkloads {
  workloads: StoppedWorkloads;
  hasVolumes: boolean;
  /** Volumes that will stay attached, since nothing that holds them is stopped. */
  held: Attachment[];
}

const ADDONS_WITH_VOLUMES = ['rancher-monitoring', 'rancher-vcluster'];

const identity = ({
  metadata: { namespace, name, uid },
}: {
  metadata: Metadata;
}): StoppedWorkloads['vms'][number] => ({
  namespace,
  name,
  uid,
});

/** Several add-ons share Harvester's own namespace, so there the workload's name has to tell. */
function isOfAddon(attachment: Attachment, { metadata: { namespace, name } }: Addon): boolean {
  const isNamed = attachment.users.some((user) => user.name.includes(name));
  return (
    attachment.namespace === namespace && !isOfVm(attachment) && (namespace !== 'harvester-system' || isNamed)
  );
}

export async function observeWorkloads({ kube, config }: Cluster): Promise<RunningWorkloads> {
  const isHarvester = config.distribution === 'harvester';
  const [vms, instances = [], attachments, allAddons, rancher] = await Promise.all([
    listVms(kube),
    listInstances(kube),
    readAttachments(kube),
    isHarvester ? listAddons(kube) : [],
    isHarvester ? readRancher(kube) : undefined,
  ]);
  const running = vms.filter(
    (vm) =>
      !isHalted(vm) &&
      instances.some(
        (instance) =>
          fullName(instance) === fullName(vm) && !['Succeeded', 'Failed'].includes(instance.status.phase),
      ),
  );
  const addons = allAddons.filter(
    (addon) =>
      addon.spec.enabled &&
      (ADDONS_WITH_VOLUMES.includes(addon.metadata.name) || attachments.some((one) => isOfAddon(one, addon))),
  );
  return {
    workloads: { vms: running.map(identity), addons: addons.map(identity), rancher },
    hasVolumes: attachments.length > 0,
    held: attachments.filter((one) => !isOfVm(one) && !addons.some((addon) => isOfAddon(one, addon))),
  };
}

export function describeWorkloads({ vms, addons, rancher }: StoppedWorkloads): string[] {
  return [
    ...(rancher ? ["the link to Rancher, with Harvester's web UI"] : []),
    ...(vms.length > 0 ? [`${count(vms.length, 'VM')}: ${vms.map(vmLabel).join(', ')}`] : []),
    ...addons.map(({ name }) => `the add-on ${name}`),
  ];
}

function switchAddons(
  cluster: string,
  addons: StoppedWorkloads['addons'],
  enabled: boolean,
  timeoutMs: number,
): Step {
  const names = addons.map(({ name }) => name).join(', ');
  const verb = enabled ? 'Enable' : 'Disable';
  return {
    id: `${verb.toLowerCase()}-addons`,
    title: `${verb} ${names}`,
    effect: 'reversible',
    timeoutMs,
    async act({ world }) {
      const { kube } = world.cluster(cluster);
      const pending: string[] = [];
      for (const named of addons) {
        const addon = await getAddon(kube, named);
        if (!addon) continue;
        const isSwitched = addon.spec.enabled === enabled;
        if (!isSwitched) await switchAddon(kube, addon, enabled);
        if (!isSwitched || !hasSettled(addon))
          pending.push(`${named.name} is ${addon.status.status || 'off'}`);
      }
      return pending.length > 0 ? retry(pending.join(', ')) : done(`${verb}d ${names}`);
    },
  };
}

export function stopWorkloads(cluster: string, running: RunningWorkloads, timeouts: Timeouts): Step[] {
  const { vms, addons, rancher } = running.workloads;
  return [
    ...(rancher ? suspendRancher(cluster, rancher, timeouts.drain) : []),
    ...(vms.length > 0 ? [stopVms({ cluster }, vms, timeouts.drain)] : []),
    ...(addons.length > 0
      ? [
          {
            ...switchAddons(cluster, addons, false, timeouts.gate),
            undo: [switchAddons(cluster, addons, true, timeouts.reboot)],
          },
        ]
      : []),
    ...(running.hasVolumes ? [awaitDetached(cluster, running.held, timeouts.drain)] : []),
  ];
}

function askingIfSlow(step: Step): Step {
  return {
    ...step,
    guard: async (context) => (choseToGoOn(context, step.id, []) ? warned('not waited for') : undefined),
    onTimeout: (context, reason) =>
      askWhetherToWait(
        context,
        { key: step.id, blocks: [{ heading: `${step.title}: not done yet` }, reason], covers: [] },
        'Go on regardless',
      ),
  };
}

/** Rancher comes last, or it would replace the VMs that have yet to start.  */
export function restoreWorkloads(
  cluster: string,
  { vms, addons, rancher }: StoppedWorkloads,
  timeouts: Timeouts,
): Step[] {
  return [
    ...(addons.length > 0 ? [askingIfSlow(switchAddons(cluster, addons, true, timeouts.reboot))] : []),
    ...(vms.length > 0 ? [startVms({ cluster }, vms)] : []),
    ...(rancher ? resumeRancher(cluster, rancher) : []),
  ];
}
