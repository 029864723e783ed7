import { firstFew } from '../../common/format.ts';
import type { KubeApi } from '../api.ts';
import { isWitness } from '../nodes.ts';
import { conditionOf, isTrue, type Node, type Pod } from '../objects.ts';
import { type ClusterView, type Obstacle, placementsOf } from '../scheduling/placement.ts';
import { admits, missingLabels } from '../scheduling/selectors.ts';
import { type Instance, KUBEVIRT, type Migration, migrationSchema, type VmName } from './vms.ts';

// Where a running VM can go, and the request that sends it there.

const HOSTNAME = 'kubernetes.io/hostname';

/** In KubeVirt's words: a volume that one node alone can attach, a passed-through device. */
export function whyNotMigratable(instance: Instance): string | undefined {
  const migratable = conditionOf(instance, 'LiveMigratable');
  if (migratable?.status === 'True') return undefined;
  return migratable?.message ?? migratable?.reason ?? "KubeVirt doesn't call it LiveMigratable";
}

/** With the default CPU model, a VM can only go where the CPU of the node that it started on can be offered. */
function selectorForMigration(
  instance: Instance,
  launcher: Pod,
  source: Node | undefined,
): Record<string, string> {
  const selector = { ...launcher.spec.nodeSelector };
  const isPinned = Object.keys(selector).some((key) =>
    key.startsWith('cpu-model-migration.node.kubevirt.io/'),
  );
  if (isPinned || (instance.spec.domain?.cpu?.model ?? 'host-model') !== 'host-model') return selector;
  for (const [key, value] of Object.entries(source?.metadata.labels ?? {})) {
    const needed = key
      .replace(/^host-model-cpu(?=\.node\.kubevirt\.io\/)/, 'cpu-model-migration')
      .replace(/^host-model-required-features(?=\.node\.kubevirt\.io\/)/, 'cpu-feature');
    if (needed !== key) selector[needed] = value;
  }
  return selector;
}

/** Why evicting this launcher would shut its VM down or never finish. Nothing if the VM will migrate. */
export function whyItCannotMigrate(
  instance: Instance,
  launcher: Pod,
  nodes: readonly Node[],
): string | undefined {
  const { evictionStrategy = 'None' } = instance.spec;
  if (!evictionStrategy.startsWith('LiveMigrate')) return `its evictionStrategy is ${evictionStrategy}`;
  const pinned = whyNotMigratable(instance);
  if (pinned) return pinned;

  const source = nodes.find((node) => node.metadata.name === launcher.spec.nodeName);
  const selector = selectorForMigration(instance, launcher, source);
  const [closest] = nodes
    .filter((node) => node !== source && admits(node, launcher))
    .map((node) => missingLabels(node, selector))
    .sort((a, b) => a.length - b.length);
  if (!closest) return 'no other node is Ready, schedulable and allowed by its affinity';
  return closest.length > 0 ? `no other node has the label ${closest.slice(0, 3).join(', ')}` : undefined;
}

export interface Target {
  node: string;
  /** It follows the node's name. Absent if the VM can go there. */
  obstacle?: { kind: 'cpu' | 'other'; text: string };
  doubt?: string;
}

const OBSTACLES: Record<Obstacle, string> = {
  'made-for-node': "is not the node that the VM's pod was made for",
  'local-volume': "can't reach one of the VM's volumes",
  'no-node': 'takes no pods',
  selector: "is ruled out by the VM's node affinity",
  taint: "has a taint that the VM doesn't tolerate",
  'host-port': 'has a host port of the VM in use',
  'anti-affinity': "is ruled out by the VM's anti-affinity",
  affinity: "is ruled out by the VM's pod affinity",
  spread: "is ruled out by the VM's topology spread",
  room: 'has no room for it',
};

function describeMissing(labels: string[]): Target['obstacle'] {
  const valuesOf = (pattern: RegExp): string[] => labels.flatMap((label) => pattern.exec(label)?.[1] ?? []);
  const [models, features] = [
    valuesOf(/^cpu-model[\w-]*\.node\.kubevirt\.io\/(.*)=/),
    valuesOf(/^cpu-feature\.node\.kubevirt\.io\/(.*)=/),
  ];
  if (models.length > 0) return { kind: 'cpu', text: `lacks the CPU model ${firstFew(models, 2)}` };
  if (features.length > 0) return { kind: 'cpu', text: `lacks the CPU feature ${firstFew(features, 3)}` };
  return labels.length > 0
    ? { kind: 'other', text: `lacks the label ${firstFew(labels, 2)}, which the VM selects` }
    : undefined;
}

/** What the node's labels lack for this VM, whatever state the node is in. */
export function labelObstacle(
  instance: Instance,
  launcher: Pod,
  nodes: readonly Node[],
  target: Node,
): Target['obstacle'] {
  const source = nodes.find(({ metadata }) => metadata.name === launcher.spec.nodeName);
  return describeMissing(missingLabels(target, selectorForMigration(instance, launcher, source)));
}

/** Every other node but a witness, and whether it would take the VM's second pod. */
export function targetsFor(instance: Instance, launcher: Pod, view: ClusterView): Target[] {
  const names = view.nodes.map(({ metadata }) => metadata.name);
  const judge = (target: Node): Target => {
    const node = target.metadata.name;
    const other = (text: string): Target => ({ node, obstacle: { kind: 'other', text } });
    if (!isTrue(target, 'Ready')) return other('is not Ready');
    if (target.spec.unschedulable) return other('is cordoned');
    const obstacle = labelObstacle(instance, launcher, view.nodes, target);
    if (obstacle) return { node, obstacle };
    // A copy, since the first pod keeps its room until the VM has moved.
    const second = { ...launcher };
    const placement = placementsOf(
      [second],
      names.filter((name) => name !== node),
      view,
    ).get(second);
    if (placement?.fits === 'no') return other(OBSTACLES[placement.obstacle]);
    return { node, doubt: placement?.fits === 'unknown' ? placement.doubt : undefined };
  };
  return view.nodes
    .filter((node) => node.metadata.name !== launcher.spec.nodeName && !isWitness(node))
    .map(judge);
}

const collectionOf = (namespace: string): string =>
  `${KUBEVIRT}/namespaces/${namespace}/virtualmachineinstancemigrations`;

export const getMigration = (api: KubeApi, { namespace, name }: VmName): Promise<Migration | undefined> =>
  api.get(`${collectionOf(namespace)}/${name}`, migrationSchema);

export const hostnameOf = ({ metadata }: Node): string => metadata.labels[HOSTNAME] ?? metadata.name;

export function requestMigration(api: KubeApi, vm: VmName, name: string, hostname?: string): Promise<void> {
  return api.create(collectionOf(vm.namespace), {
    apiVersion: 'kubevirt.io/v1',
    kind: 'VirtualMachineInstanceMigration',
    metadata: { name },
    spec: { vmiName: vm.name, addedNodeSelector: hostname && { [HOSTNAME]: hostname } },
  });
}

/** One that has begun to copy may still finish. */
export const abortMigration = (api: KubeApi, { metadata }: Migration): Promise<void> =>
  api.remove(`${collectionOf(metadata.namespace)}/${metadata.name}`, metadata.uid);
