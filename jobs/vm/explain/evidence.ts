import { z } from 'zod';
import { HOUR, SECOND, withDeadline } from '../../../src/common/time.ts';
import { unlessForbidden } from '../../../src/kube/api.ts';
import { type KubeEvent, listEvents } from '../../../src/kube/events.ts';
import { fieldsOf, readSetting } from '../../../src/kube/harvester/settings.ts';
import {
  claimsOfVm,
  getInstance,
  type Instance,
  listMigrations,
  type Migration,
  movedBy,
  type Vm,
  vmOf,
} from '../../../src/kube/kubevirt/vms.ts';
import {
  listVolumeAttachments,
  readLonghorn,
  type Volume,
  type VolumeAttachment,
} from '../../../src/kube/longhorn/volumes.ts';
import { listNodes, listPods } from '../../../src/kube/nodes.ts';
import { fullName, metadata, type Node, type Pod } from '../../../src/kube/objects.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { Cluster, World } from '../../world.ts';

/** All that there is to know about one VM. */
export interface Evidence {
  cluster: string;
  vm: Vm;
  instance?: Instance;
  /** Of earlier boots too, while they last. */
  launchers: Pod[];
  nodes: Node[];
  migrations: Migration[];
  /** Of the VM, its instances and its launchers, the latest first. */
  events: KubeEvent[];
  volumes: { volume: Volume; attachment?: VolumeAttachment }[];
  attachedByKubernetes: string[];
  /** Each host's kernel lines about a QEMU that ran out of memory. Absent if it could not be asked. */
  oomKills: { node: string; lines?: string[] }[];
  /** After how many seconds Harvester restarts the VMs of a dead node. */
  failoverSeconds?: number;
}

const KERNEL_MEMORY_MS = 24 * HOUR;
const SSH_WITHIN_MS = 8 * SECOND;

async function readOomKills(world: World, { machines }: Cluster): Promise<Evidence['oomKills']> {
  const since = Math.floor((Date.now() - KERNEL_MEMORY_MS) / SECOND);
  const script = sh`log=$(journalctl --dmesg --since=@${since} --no-pager --output=cat); echo "$log" | grep 'CONSTRAINT_MEMCG.*task=qemu-' | tail -n 50`;
  const read = async ({
    node,
    machine,
  }: Cluster['machines'][number]): Promise<Evidence['oomKills'][number]> => {
    const reading = world.ssh(machine).output("Reading the kernel's log", script);
    const text = await withDeadline(reading, SSH_WITHIN_MS, machine).catch(() => undefined);
    return { node, lines: text?.split('\n').filter(Boolean) };
  };
  return await Promise.all(machines.map(read));
}

async function readVolumes(
  { kube }: Cluster,
  vm: Vm,
): Promise<Pick<Evidence, 'volumes' | 'attachedByKubernetes'>> {
  const [longhorn, attachments, ofKubernetes] = await Promise.all([
    readLonghorn(kube),
    listVolumeAttachments(kube),
    kube.list('/apis/storage.k8s.io/v1/volumeattachments', z.object({ metadata })),
  ]);
  const isOwn = ({ status: { kubernetesStatus: claim } }: Volume): boolean =>
    claim.namespace === vm.metadata.namespace && claimsOfVm(vm).includes(claim.pvcName);
  return {
    volumes: (longhorn?.volumes ?? []).filter(isOwn).map((volume) => ({
      volume,
      attachment: attachments.find(({ spec }) => spec.volume === volume.metadata.name),
    })),
    attachedByKubernetes: ofKubernetes.map((one) => one.metadata.name),
  };
}

export async function gatherEvidence(world: World, cluster: Cluster, vm: Vm): Promise<Evidence> {
  const { kube } = cluster;
  const { namespace, name } = vm.metadata;
  const [instance, pods, nodes, migrations, events, volumes, oomKills, policy] = await Promise.all([
    getInstance(kube, vm.metadata),
    listPods(kube, namespace),
    listNodes(kube),
    listMigrations(kube),
    listEvents(kube, namespace),
    readVolumes(cluster, vm),
    readOomKills(world, cluster),
    unlessForbidden(readSetting(kube, 'vm-force-reset-policy')),
  ]);
  const isAboutIt = (event: KubeEvent): boolean =>
    event.kind === 'Pod'
      ? event.name.slice(0, -5) === `virt-launcher-${name}-`
      : event.kind.startsWith('VirtualMachine') && event.name === name;
  const { enable, period } = fieldsOf(policy);
  return {
    ...{ cluster: cluster.name, vm, instance, nodes, oomKills, ...volumes },
    launchers: pods.filter((pod) => vmOf(pod)?.name === name),
    migrations: migrations.filter((one) => movedBy(one) === fullName(vm)),
    events: events.filter(isAboutIt),
    failoverSeconds: enable === true && typeof period === 'number' ? period : undefined,
  };
}
