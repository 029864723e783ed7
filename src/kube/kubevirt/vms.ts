import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { conditions, controllerOf, fullName, listOf, metadata, type Pod } from '../objects.ts';

export const KUBEVIRT = '/apis/kubevirt.io/v1';
const SUBRESOURCES = '/apis/subresources.kubevirt.io/v1';
export const STRATEGY_LABEL = 'harvesterhci.io/maintain-mode-strategy';
/** Names the node whose maintenance stopped this VM. */
const STOPPED_FOR = 'harvesterhci.io/maintain-mode-strategy-node-name';
const SAVED_RUN_STRATEGY = 'harvesterhci.io/vmRunStrategy';
/** A VM's own strategy, while it is being started under another. Harvester would overwrite its own annotation. */
const OWN_STRATEGY = 'slipway/run-strategy';
/** What release 0.1 set in its place, on a `Manual` VM. */
const WAS_MANUAL = 'slipway/was-manual';
/** `<node>/<generation>` on a VM that a drain has halted. Any later change of its spec outdates it. */
const HALTED_BY_DRAIN = 'slipway/halted-by-drain';

const named = z.object({ name: z.string() }).optional();
const cloudInit = z.object({ secretRef: named, networkDataSecretRef: named }).optional();

const instanceSpec = z.object({
  evictionStrategy: z.string().optional(),
  domain: z
    .object({
      cpu: z.object({ model: z.string().optional() }).optional(),
      firmware: z.object({ uuid: z.string().optional() }).optional(),
      memory: z.object({ guest: z.coerce.string().optional() }).optional(),
      resources: z
        .object({ limits: z.object({ memory: z.coerce.string().optional() }).optional() })
        .optional(),
      devices: z
        .object({
          interfaces: listOf(z.object({ macAddress: z.string().optional() })),
          hostDevices: listOf(z.object({})),
          gpus: listOf(z.object({})),
        })
        .optional(),
    })
    .optional(),
  volumes: listOf(
    z.object({
      persistentVolumeClaim: z.object({ claimName: z.string() }).optional(),
      dataVolume: named,
      cloudInitNoCloud: cloudInit,
      cloudInitConfigDrive: cloudInit,
    }),
  ),
});

export const vmSchema = z.object({
  metadata,
  spec: z.object({
    runStrategy: z.string().optional(),
    running: z.boolean().optional(),
    template: z.object({ spec: instanceSpec }).prefault({ spec: { volumes: [] } }),
  }),
  status: z
    .object({ conditions, stateChangeRequests: listOf(z.object({})) })
    .prefault({ conditions: [], stateChangeRequests: [] }),
});
export type Vm = z.output<typeof vmSchema>;

export const instanceSchema = z.object({
  metadata,
  spec: instanceSpec,
  status: z
    .object({
      phase: z.string().default('Pending'),
      nodeName: z.string().optional(),
      fsFreezeStatus: z.string().optional(),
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
  status: z
    .object({
      phase: z.string().default('Pending'),
      migrationState: z.object({ failureReason: z.string().optional() }).optional(),
    })
    .prefault({}),
});
export type Migration = z.output<typeof migrationSchema>;

export interface VmName {
  namespace: string;
  name: string;
}

const pathOf = (kind: string, { namespace, name }: VmName, root = KUBEVIRT): string =>
  `${root}/namespaces/${namespace}/${kind}/${name}`;

export const vmPath = (vm: VmName): string => pathOf('virtualmachines', vm);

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
/** As `namespace/name`. */
export const movedBy = ({ metadata, spec }: Migration): string => `${metadata.namespace}/${spec.vmiName}`;
export const isHalted = ({ spec }: Vm): boolean => spec.runStrategy === 'Halted' || spec.running === false;

/** A DataVolume's claim has its name. */
export const claimsOfVm = ({ spec }: Vm): string[] =>
  spec.template.spec.volumes.flatMap(
    ({ persistentVolumeClaim, dataVolume }) => persistentVolumeClaim?.claimName ?? dataVolume?.name ?? [],
  );

export function cloudInitSecretsOf({ spec }: Vm): string[] {
  const sources = spec.template.spec.volumes.map((one) => one.cloudInitNoCloud ?? one.cloudInitConfigDrive);
  return [
    ...new Set(
      sources.flatMap((one) => [one?.secretRef?.name ?? [], one?.networkDataSecretRef?.name ?? []].flat()),
    ),
  ];
}

/** KubeVirt does both halves, so the VM comes back even if Slipway doesn't. */
export async function restartVm(api: KubeApi, vm: VmName): Promise<void> {
  await api.send('PUT', `${pathOf('virtualmachines', vm, SUBRESOURCES)}/restart`, { body: {} });
}

export const isFrozen = ({ status }: Instance): boolean => status.fsFreezeStatus === 'frozen';

export async function thawVm(api: KubeApi, vm: VmName): Promise<void> {
  await api.send('PUT', `${pathOf('virtualmachineinstances', vm, SUBRESOURCES)}/unfreeze`, { body: {} });
}

/** The VM that this pod runs, if it is a launcher. */
export function vmOf(pod: Pod): VmName | undefined {
  const owner = controllerOf(pod);
  return owner?.kind === 'VirtualMachineInstance'
    ? { namespace: pod.metadata.namespace, name: owner.name }
    : undefined;
}

/** The pod that the instance runs in. During a migration there is a second one. */
export const launcherOf = ({ metadata, status }: Instance, pods: readonly Pod[]): Pod | undefined =>
  pods.find(
    (pod) =>
      pod.metadata.labels['kubevirt.io/created-by'] === metadata.uid &&
      pod.spec.nodeName === status.nodeName &&
      pod.status.phase === 'Running',
  );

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
