import type { KubeApi } from '../../src/kube/api.ts';
import { type Metadata, type Pod, type Resource, resourceSchema } from '../cluster/resources.ts';

// KubeVirt's kinds, as in its `core/v1/types.go`.

export const API_VERSION = 'kubevirt.io/v1';

interface InstanceSpec {
  evictionStrategy?: string;
  nodeSelector?: Record<string, string>;
  volumes?: { name: string; persistentVolumeClaim: { claimName: string; hotpluggable?: boolean } }[];
}

export type Vm = Resource<{ runStrategy?: string; template: { spec: InstanceSpec } }, object>;
export type Instance = Resource<
  InstanceSpec,
  { phase?: string; nodeName?: string; conditions?: { type: string; status: string }[] }
>;
export type Migration = Resource<{ vmiName: string }, { phase?: string }>;

export const vmSchema = resourceSchema<Vm['spec'], Vm['status']>();
export const instanceSchema = resourceSchema<Instance['spec'], Instance['status']>();
const migrationSchema = resourceSchema<Migration['spec'], Migration['status']>();

type Plural = 'virtualmachines' | 'virtualmachineinstances' | 'virtualmachineinstancemigrations';

export const collectionOf = (plural: Plural, namespace: string): string =>
  `/apis/${API_VERSION}/namespaces/${namespace}/${plural}`;
export const pathOf = (plural: Plural, { namespace, name }: Pick<Metadata, 'namespace' | 'name'>): string =>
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
