import { z } from 'zod';
import { type Block, button, listed } from '../../src/common/blocks.ts';
import { inWords } from '../../src/common/format.ts';
import {
  hasLabelsByHand,
  hypervisorsAmong,
  modelsOf,
  newestOf,
  sharedModels,
  vendorsOf,
} from '../../src/kube/kubevirt/cpu-models.ts';
import { labelObstacle } from '../../src/kube/kubevirt/migration.ts';
import { getKubeVirt } from '../../src/kube/kubevirt/operator.ts';
import { type Instance, launcherOf } from '../../src/kube/kubevirt/vms.ts';
import { listNodes, listPods } from '../../src/kube/nodes.ts';
import { fullName, type Node, type Pod } from '../../src/kube/objects.ts';
import type { Runbook } from '../world.ts';
import { requireKubeVirt } from './find.ts';

const input = z.object({ cluster: z.string() });

const MOST_VMS_OFFERED = 3;

/** Where each running VM can't migrate to for its CPU. */
function barriersFor(
  instances: Instance[],
  pods: Pod[],
  nodes: Node[],
): { vm: string; node: string; why: string }[] {
  return instances.flatMap((instance) => {
    const launcher = launcherOf(instance, pods);
    return hypervisorsAmong(nodes).flatMap((target) => {
      const node = target.metadata.name;
      const obstacle =
        launcher && node !== launcher.spec.nodeName
          ? labelObstacle(instance, launcher, nodes, target)
          : undefined;
      return obstacle?.kind === 'cpu' ? { vm: fullName(instance), node, why: obstacle.text } : [];
    });
  });
}

function describeShared(nodes: Node[], newest: string | undefined): string {
  if (newest) return `The newest that all nodes share is ${newest}.`;
  if (nodes.length === 0) return "No node has KubeVirt's CPU labels.";
  const vendors = vendorsOf(nodes);
  return vendors.length > 1
    ? `The nodes mix ${inWords(vendors)}, and no VM migrates between those.`
    : 'The nodes share no model whose age Slipway knows.';
}

export const vmCpuModels: Runbook<z.output<typeof input>> = {
  name: 'vm-cpu-models',
  version: 1,
  kind: 'read',
  input,
  title: () => 'CPU models',

  async run({ world }, { cluster }) {
    const { kube } = world.cluster(cluster);
    const instances = await requireKubeVirt(world.cluster(cluster));
    const [all, pods, kubeVirt] = await Promise.all([listNodes(kube), listPods(kube), getKubeVirt(kube)]);
    const nodes = hypervisorsAmong(all);
    const shared = sharedModels(nodes);
    const [newest, current] = [newestOf(shared), kubeVirt?.spec.configuration?.cpuModel ?? 'host-model'];
    const barriers = barriersFor(instances, pods, all);
    const byHand = nodes.filter(hasLabelsByHand).map(({ metadata }) => metadata.name);
    const byNode = nodes.map((node) => ({
      node: node.metadata.name,
      newest: newestOf(modelsOf(node)) ?? null,
    }));
    const offer = (label: string, rest: string): Block[] =>
      newest
        ? [button(`${newest} for ${label}`, `/vm cpu-models set:${newest}${rest} cluster:${cluster}`)]
        : [];
    return {
      blocks: [
        { heading: `CPU models · ${cluster}` },
        describeShared(nodes, newest),
        `A VM that names none gets ${current}.`,
        ...(barriers.length > 0
          ? listed(
              "🟡 Can't migrate:",
              barriers.map(({ vm, node, why }) => `${vm} to ${node}, which ${why}`),
              20,
            )
          : ["🟢 No running VM's CPU keeps it from a node."]),
        ...(byHand.length > 0
          ? [`⚠️ KubeVirt is told to skip ${inWords(byHand)}, so those CPU labels may be hand-made.`]
          : []),
        ...[...new Set(barriers.map(({ vm }) => vm))]
          .slice(0, MOST_VMS_OFFERED)
          .flatMap((vm) => offer(vm, ` vm:${vm}`)),
        ...(current === newest ? [] : offer('the cluster', '')),
        {
          details: [
            ...byNode.map((one) => `${one.node}: up to ${one.newest ?? 'a model of unknown age'}`),
            `All share: ${shared.join(', ') || 'none'}.`,
          ],
        },
      ],
      result: { newest: newest ?? null, shared, clusterModel: current, nodes: byNode, barriers },
    };
  },
};
