import { randomBytes, randomUUID } from 'node:crypto';
import type { KubeApi } from '../../src/kube/api.ts';
import { create } from '../cluster/objects.ts';
import { provisionClaim } from './claims.ts';
import { API_VERSION, collectionOf } from './kubevirt-api.ts';
import { STRATEGY } from './maintenance.ts';

export interface NewVm {
  name: string;
  namespace?: string;
  /** Where it prefers to start. */
  on: string;
  nodeSelector?: Record<string, string>;
  /** Why it can't be live-migrated, in KubeVirt's words. */
  pinnedBy?: string;
  maintenanceStrategy?: string;
  hasHotplugDisk?: boolean;
  /** The claim `<name>-disk` and the Secret `<name>-cloudinit`. */
  hasDisk?: boolean;
  lacksAgent?: boolean;
  /** What its pod requests. */
  memory?: string;
  /** What its guest reports. */
  address?: string;
  /** How long its guest takes to shut down. Without it, the instance goes at once. */
  shutdownMs?: number;
}

export const newMac = (): string =>
  `02:${randomBytes(5)
    .toString('hex')
    .replace(/(..)(?!$)/g, '$1:')}`;

async function createDisk(api: KubeApi, namespace: string, name: string): Promise<object[]> {
  const [claimName, secret] = [`${name}-disk`, `${name}-cloudinit`];
  const annotations = { 'harvesterhci.io/volumeForVirtualMachine': 'true' };
  await provisionClaim(api, { namespace, name: claimName, annotations }, `the data of ${name}`);
  await create(api, `/api/v1/namespaces/${namespace}/secrets`, {
    metadata: { name: secret },
    stringData: { userdata: '#cloud-config\n' },
  });
  return [
    { name: 'root', persistentVolumeClaim: { claimName } },
    { name: 'cloudinit', cloudInitNoCloud: { secretRef: { name: secret } } },
  ];
}

/** A VM as Harvester's UI makes one. */
export async function createVm(api: KubeApi, vm: NewVm): Promise<void> {
  const { name, namespace = 'default', on, nodeSelector = {}, pinnedBy = '', memory } = vm;
  const hotplugged = {
    name: 'data',
    persistentVolumeClaim: { claimName: `${name}-data`, hotpluggable: true },
  };
  await create(api, '/api/v1/namespaces', { metadata: { name: namespace } });
  const volumes = [
    ...(vm.hasDisk ? await createDisk(api, namespace, name) : []),
    ...(vm.hasHotplugDisk ? [hotplugged] : []),
  ];
  const domain = {
    firmware: { uuid: randomUUID() },
    memory: { guest: '2Gi' },
    resources: { limits: { memory: '2Gi' }, requests: { memory } },
    devices: { interfaces: [{ name: 'default', macAddress: newMac() }] },
  };
  await create(api, collectionOf('virtualmachines', namespace), {
    apiVersion: API_VERSION,
    kind: 'VirtualMachine',
    metadata: {
      name,
      labels: { [STRATEGY]: vm.maintenanceStrategy },
      annotations: {
        'lab/prefers': on,
        'lab/pinned-by': pinnedBy,
        'lab/terminate-ms': vm.shutdownMs?.toString(),
        'lab/lacks-agent': vm.lacksAgent ? 'true' : undefined,
        'lab/address': vm.address,
      },
    },
    spec: {
      runStrategy: 'RerunOnFailure',
      template: { spec: { evictionStrategy: 'LiveMigrateIfPossible', nodeSelector, domain, volumes } },
    },
  });
}
