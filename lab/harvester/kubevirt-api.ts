import type { KubeApi } from '../../src/kube/api.ts';
import { type Metadata, type Pod, type Resource, resourceSchema } from '../cluster/resources.ts';

// KubeVirt's kinds, as in its `core/v1/types.go`.

export const API_VERSION = 'kubevirt.io/v1';

export interface InstanceSpec {
  evictionStrategy?: string;
  nodeSelector?: Record<string, string>;
  domain?: {
    cpu?: { model?: string };
    firmware?: { uuid?: string };
    memory?: { guest?: string };
    resources?: { limits?: { memory?: string }; requests?: { memory?: string } };
    devices?: { interfaces?: { name: string; macAddress?: string }[] };
  };
  volumes?: {
    name: string;
    persistentVolumeClaim?: { claimName: string; hotpluggable?: boolean };
    cloudInitNoCloud?: { secretRef: { name: string } };
  }[];
}

type Conditions = { conditions?: { type: string; status: string }[] };

export type Vm = Resource<
  { runStrategy?: string; template: { spec: InstanceSpec } },
  Conditions & { stateChangeRequests?: { action: string; uid?: string }[] }
>;
export type Instance = Resource<
  InstanceSpec,
  Conditions & { phase?: string; nodeName?: string; fsFreezeStatus?: string }
>;
export type Migration = Resource<
  { vmiName: string; addedNodeSelector?: Record<string, string> },
  { phase?: string }
>;
export type VmName = Pick<Metadata, 'namespace' | 'name'>;

export const MAC_ADDRESSES = 'harvesterhci.io/mac-address';
export const KUBEVIRT_RESOURCE = `/apis/${API_VERSION}/namespaces/harvester-system/kubevirts/kubevirt`;

export const claimNamesOf = ({ volumes = [] }: InstanceSpec): string[] =>
  volumes.flatMap(({ persistentVolumeClaim: claim }) =>
    claim && !claim.hotpluggable ? claim.claimName : [],
  );

export const vmSchema = resourceSchema<Vm['spec'], Vm['status']>();
export const instanceSchema = resourceSchema<Instance['spec'], Instance['status']>();
const migrationSchema = resourceSchema<Migration['spec'], Migration['status']>();

type Plural = 'virtualmachines' | 'virtualmachineinstances' | 'virtualmachineinstancemigrations';

export const collectionOf = (plural: Plural, namespace: string): string =>
  `/apis/${API_VERSION}/namespaces/${namespace}/${plural}`;
export const pathOf = (plural: Plural, { namespace, name }: VmName): string =>
  `${collectionOf(plural, namespace)}/${name}`;

export const listVms = (api: KubeApi): Promise<Vm[]> =>
  api.list(`/apis/${API_VERSION}/virtualmachines`, vmSchema);
export const listInstances = (api: KubeApi): Promise<Instance[]> =>
  api.list(`/apis/${API_VERSION}/virtualmachineinstances`, instanceSchema);
export const listMigrations = (api: KubeApi): Promise<Migration[]> =>
  api.list(`/apis/${API_VERSION}/virtualmachineinstancemigrations`, migrationSchema);

/** Terminating ones too. */
export const launchersOf = ({ metadata }: Instance, pods: Pod[]): Pod[] =>
  pods.filter((pod) => pod.metadata.labels['kubevirt.io/created-by'] === metadata.uid);

export const getVm = (api: KubeApi, vm: VmName): Promise<Vm | undefined> =>
  api.get(pathOf('virtualmachines', vm), vmSchema);
export const getInstance = (api: KubeApi, vm: VmName): Promise<Instance | undefined> =>
  api.get(pathOf('virtualmachineinstances', vm), instanceSchema);
