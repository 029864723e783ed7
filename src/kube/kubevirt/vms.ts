import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import {
  conditionOf,
  conditions,
  controllerOf,
  fullName,
  metadata,
  type Node,
  type Pod,
} from '../objects.ts';
import { admits, missingLabels } from '../scheduling/selectors.ts';

export const KUBEVIRT = '/apis/kubevirt.io/v1';
export const STRATEGY_LABEL = 'harvesterhci.io/maintain-mode-strategy';
/** Names the node whose maintenance stopped this VM. */
export const STOPPED_FOR = 'harvesterhci.io/maintain-mode-strategy-node-name';
const SAVED_RUN_STRATEGY = 'harvesterhci.io/vmRunStrategy';
/** A VM's own strategy, while it is being started under another. Harvester would overwrite its own annotation. */
const OWN_STRATEGY = 'slipway/run-strategy';
/** What release 0.1 set in its place, on a `Manual` VM. */
const WAS_MANUAL = 'slipway/was-manual';
/** `<node>/<generation>` on a VM that a drain has halted. Any later change of its spec outdates it. */
const HALTED_BY_DRAIN = 'slipway/halted-by-drain';

export const vmSchema = z.object({
  metadata,
  spec: z.object({ runStrategy: z.string().optional(), running: z.boolean().optional() }),
});
export type Vm = z.output<typeof vmSchema>;

export const instanceSchema = z.object({
  metadata,
  spec: z.object({
    evictionStrategy: z.string().optional(),
    domain: z.object({ cpu: z.object({ model: z.string().optional() }).optional() }).optional(),
  }),
  status: z
    .object({
      phase: z.string().default('Pending'),
      nodeName: z.string().optional(),
      conditions,
      interfaces: z
        .array(z.object({ ipAddress: z.string().optional(), mac: z.string().optional() }))
        .nullish(),
    })
    .prefault({ conditions: [] }),
});
export type Instance = z.output<typeof instanceSchema>;

export const migrationSchema = z.object({
  metadata,
  spec: z.object({ vmiName: z.string() }),
  status: z.object({ phase: z.string().default('Pending') }).prefault({}),
});
export type Migration = z.output<typeof migrationSchema>;

export interface VmName {
  namespace: string;
  name: string;
}

const pathOf = (kind: string, { namespace, name }: VmName): string =>
  `${KUBEVIRT}/namespaces/${namespace}/${kind}/${name}`;

export const getVm = (api: KubeApi, vm: VmName): Promise<Vm | undefined> =>
  api.get(pathOf('virtualmachines', vm), vmSchema);
export const getInstance = (api: KubeApi, vm: VmName): Promise<Instance | undefined> =>
  api.get(pathOf('virtualmachineinstances', vm), instanceSchema);
export const listVms = async (api: KubeApi): Promise<Vm[]> =>
  (await api.listIfServed(`${KUBEVIRT}/virtualmachines`, vmSchema)) ?? [];
export const listInstances = (api: KubeApi): Promise<Instance[] | undefined> =>
  api.listIfServed(`${KUBEVIRT}/virtualmachineinstances`, instanceSchema);
export const listMigrations = async (api: KubeApi): Promise<Migration[]> =>
  (await api.listIfServed(`${KUBEVIRT}/virtualmachineinstancemigrations`, migrationSchema)) ?? [];

export const isUnderWay = ({ status }: Migration): boolean =>
  status.phase !== 'Succeeded' && status.phase !== 'Failed';
export const isHalted = ({ spec }: Vm): boolean => spec.runStrategy === 'Halted' || spec.running === false;

/** The VM that this pod runs, if it is a launcher. */
export function vmOf(pod: Pod): VmName | undefined {
  const owner = controllerOf(pod);
  return owner?.kind === 'VirtualMachineInstance'
    ? { namespace: pod.metadata.namespace, name: owner.name }
    : undefined;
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
  const migratable = conditionOf(instance, 'LiveMigratable');
  if (migratable?.status !== 'True')
    return migratable?.message ?? migratable?.reason ?? "KubeVirt doesn't call it LiveMigratable";

  const source = nodes.find((node) => node.metadata.name === launcher.spec.nodeName);
  const selector = selectorForMigration(instance, launcher, source);
  const [closest] = nodes
    .filter((node) => node !== source && admits(node, launcher))
    .map((node) => missingLabels(node, selector))
    .sort((a, b) => a.length - b.length);
  if (!closest) return 'no other node is Ready, schedulable and allowed by its affinity';
  return closest.length > 0 ? `no other node has the label ${closest.slice(0, 3).join(', ')}` : undefined;
}

/** `stoppedFor` marks it to be started again when that node is uncordoned. */
export async function haltVm(
  api: KubeApi,
  vm: Vm,
  { stoppedFor, drained }: { stoppedFor?: string; drained?: string } = {},
): Promise<void> {
  const annotations = {
    [SAVED_RUN_STRATEGY]: vm.spec.runStrategy,
    [STOPPED_FOR]: stoppedFor,
    [HALTED_BY_DRAIN]: drained && `${drained}/${(vm.metadata.generation ?? 0) + 1}`,
  };
  // `running` and `runStrategy` can't both be set.
  const spec = vm.spec.running === undefined ? { runStrategy: 'Halted' } : { running: false };
  await api.merge(pathOf('virtualmachines', vm.metadata), {
    metadata: { uid: vm.metadata.uid, annotations },
    spec,
  });
}

/** The node whose drain left it off, if nobody has touched it since. */
export function drainThatHalted(vm: Vm): string | undefined {
  const { annotations, generation } = vm.metadata;
  const [node, at] = annotations[HALTED_BY_DRAIN]?.split('/') ?? [];
  return isHalted(vm) ? (Number(at) === generation ? node : annotations[STOPPED_FOR]) : undefined;
}

/** For a VM with no instance: whether it stays so until `startVm`. */
export const needsStart = (vm: Vm): boolean => isHalted(vm) || vm.spec.runStrategy === 'Manual';

/**
 * `Manual` starts nothing by itself, and nor does `RerunOnFailure` after a clean shutdown, so such a VM gets its strategy
 * back only from `finishStart`. The saved one is set too, since Harvester's webhook gives that to a VM that leaves `Halted`.
 */
export async function startVm(api: KubeApi, vm: Vm): Promise<void> {
  const saved = isHalted(vm) ? vm.metadata.annotations[SAVED_RUN_STRATEGY] : vm.spec.runStrategy;
  const hasStrategy = vm.spec.running === undefined;
  const own = saved && saved !== 'Halted' ? saved : 'RerunOnFailure';
  const runStrategy =
    vm.spec.runStrategy === 'RerunOnFailure' ? 'Always' : own === 'Manual' ? 'RerunOnFailure' : own;
  const annotations = {
    [STOPPED_FOR]: null,
    [HALTED_BY_DRAIN]: null,
    [SAVED_RUN_STRATEGY]: hasStrategy ? runStrategy : undefined,
    [OWN_STRATEGY]: hasStrategy && own !== runStrategy ? own : undefined,
  };
  await api.merge(pathOf('virtualmachines', vm.metadata), {
    metadata: { uid: vm.metadata.uid, annotations },
    spec: hasStrategy ? { runStrategy } : { running: true },
  });
}

/** For a VM whose instance exists. */
export async function finishStart(api: KubeApi, vm: Vm): Promise<void> {
  const { annotations } = vm.metadata;
  const runStrategy = annotations[OWN_STRATEGY] ?? (annotations[WAS_MANUAL] && 'Manual');
  if (!runStrategy) return;
  await api.merge(pathOf('virtualmachines', vm.metadata), {
    metadata: {
      uid: vm.metadata.uid,
      annotations: { [OWN_STRATEGY]: null, [WAS_MANUAL]: null, [SAVED_RUN_STRATEGY]: runStrategy },
    },
    spec: { runStrategy },
  });
}

export async function vmsStoppedFor(api: KubeApi, node: string): Promise<Vm[]> {
  const isDue = ({ metadata }: Vm): boolean =>
    metadata.annotations[STOPPED_FOR] === node && metadata.labels[STRATEGY_LABEL] !== 'Shutdown';
  return (await listVms(api)).filter(isDue).sort((a, b) => fullName(a).localeCompare(fullName(b)));
}
