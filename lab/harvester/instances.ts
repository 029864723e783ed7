import { randomBytes } from 'node:crypto';
import type { KubeApi } from '../../src/kube/api.ts';
import { create, ownedBy } from '../cluster/objects.ts';
import { type Node, type Pod, resourceSchema } from '../cluster/resources.ts';
import {
  API_VERSION,
  claimNamesOf,
  collectionOf,
  type Instance,
  instanceSchema,
  KUBEVIRT_RESOURCE,
  MAC_ADDRESSES,
  pathOf,
  type Vm,
} from './kubevirt-api.ts';
import { newMac } from './new-vm.ts';

// How KubeVirt makes an instance of a VM, and a launcher pod of an instance.

export const FINALIZER = 'kubevirt.io/foregroundDeleteVirtualMachine';

const kubeVirtSchema = resourceSchema<{ configuration?: { cpuModel?: string } }, object>();

/** Harvester gives an interface with no address the one that the VM's annotation remembers. */
async function macOf(api: KubeApi, { metadata, spec }: Vm): Promise<string> {
  const remembered: string | undefined = JSON.parse(metadata.annotations[MAC_ADDRESSES] ?? '{}').default;
  const mac = spec.template.spec.domain?.devices?.interfaces?.[0]?.macAddress || remembered || newMac();
  if (mac !== remembered)
    await api.merge(pathOf('virtualmachines', metadata), {
      metadata: { annotations: { [MAC_ADDRESSES]: JSON.stringify({ default: mac }) } },
    });
  return mac;
}

export async function startInstance(api: KubeApi, vm: Vm): Promise<Instance> {
  const { namespace, name, annotations } = vm.metadata;
  const { domain, nodeSelector } = vm.spec.template.spec;
  const [message, shutdownMs] = [annotations['lab/pinned-by'], annotations['lab/terminate-ms']];
  const model =
    domain?.cpu?.model ??
    (await api.get(KUBEVIRT_RESOURCE, kubeVirtSchema))?.spec.configuration?.cpuModel ??
    'host-model';
  const body = {
    apiVersion: API_VERSION,
    kind: 'VirtualMachineInstance',
    metadata: {
      name,
      annotations: { 'lab/terminate-ms': shutdownMs },
      finalizers: shutdownMs && [FINALIZER],
    },
    spec: { ...vm.spec.template.spec, domain: { ...domain, cpu: { model } } },
    status: {
      phase: 'Scheduling',
      interfaces: [{ mac: await macOf(api, vm), ipAddress: annotations['lab/address'] }],
      conditions: [
        { type: 'LiveMigratable', status: message ? 'False' : 'True', message },
        ...('lab/lacks-agent' in annotations ? [] : [{ type: 'AgentConnected', status: 'True' }]),
      ],
    },
  };
  const instance = instanceSchema.parse(
    JSON.parse(await api.send('POST', collectionOf('virtualmachineinstances', namespace), { body })),
  );
  const preference = {
    matchExpressions: [
      { key: 'kubernetes.io/hostname', operator: 'In', values: [annotations['lab/prefers'] ?? name] },
    ],
  };
  const forModel = model.startsWith('host-') ? {} : { [`cpu-model.node.kubevirt.io/${model}`]: 'true' };
  await addLauncher(
    api,
    instance,
    { ...nodeSelector, ...forModel },
    { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] },
  );
  return instance;
}

/** With `host-model`, the first migration ties a VM to its first host's model and features, for as long as it runs. */
export function selectorAfterMigration(
  { spec }: Instance,
  source: Pod,
  nodes: Node[],
): Record<string, string> {
  const own = source.spec.nodeSelector ?? {};
  if (
    spec.domain?.cpu?.model !== 'host-model' ||
    Object.keys(own).some((key) => key.startsWith('cpu-model-migration.'))
  )
    return own;
  const labels = Object.keys(
    nodes.find(({ metadata }) => metadata.name === source.spec.nodeName)?.metadata.labels ?? {},
  );
  const needed = labels
    .filter((key) => key.startsWith('host-model-'))
    .map((key) => [
      key
        .replace('host-model-cpu', 'cpu-model-migration')
        .replace('host-model-required-features', 'cpu-feature'),
      'true',
    ]);
  return { ...Object.fromEntries(needed), ...own };
}

/** Every launcher gets Velero's hooks, whether or not its guest has an agent. */
function freezeHooks({ namespace, name }: Instance['metadata']): Record<string, string> {
  const hook = (phase: string, flag: string): [string, string][] => [
    [`${phase}.hook.backup.velero.io/container`, 'compute'],
    [
      `${phase}.hook.backup.velero.io/command`,
      JSON.stringify(['/usr/bin/virt-freezer', flag, '--name', name, '--namespace', namespace]),
    ],
  ];
  return Object.fromEntries([...hook('pre', '--freeze'), ...hook('post', '--unfreeze')]);
}

export function addLauncher(
  api: KubeApi,
  { metadata, spec }: Instance,
  nodeSelector: object,
  nodeAffinity?: object,
): Promise<void> {
  const labels = { 'kubevirt.io/created-by': metadata.uid };
  const podAntiAffinity = {
    requiredDuringSchedulingIgnoredDuringExecution: [
      { labelSelector: { matchLabels: labels }, topologyKey: 'kubernetes.io/hostname' },
    ],
  };
  const claims = claimNamesOf(spec).map((claimName) => ({
    name: claimName,
    persistentVolumeClaim: { claimName },
  }));
  return create(api, `/api/v1/namespaces/${metadata.namespace}/pods`, {
    metadata: {
      name: `virt-launcher-${metadata.name}-${randomBytes(3).toString('hex').slice(1)}`,
      labels: { ...labels, 'kubevirt.io': 'virt-launcher' },
      annotations: { ...metadata.annotations, ...freezeHooks(metadata), 'kubevirt.io/domain': metadata.name },
      ownerReferences: ownedBy(API_VERSION, 'VirtualMachineInstance', metadata),
    },
    spec: {
      nodeSelector,
      affinity: { nodeAffinity, podAntiAffinity },
      containers: [
        {
          name: 'compute',
          image: 'lab/virt-launcher',
          resources: { requests: spec.domain?.resources?.requests },
        },
      ],
      volumes: [{ name: 'private', emptyDir: {} }, ...claims],
    },
  });
}
