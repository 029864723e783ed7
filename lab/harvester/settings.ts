import { readFile } from 'node:fs/promises';
import { pause } from '../../src/common/time.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { create, onEachNew } from '../cluster/objects.ts';
import type { Pki } from '../cluster/pki.ts';
import { API_VERSION, KUBEVIRT_RESOURCE, vmSchema } from './kubevirt-api.ts';
import { HARVESTER } from './names.ts';
import type { Webhook } from './webhooks.ts';

// Harvester's and KubeVirt's own objects: their settings, and support bundles.

const DEFAULTS = {
  'server-version': 'v1.7.0',
  'backup-target': '',
  'additional-guest-memory-overhead-ratio': '1.5',
  'vm-force-reset-policy': '{"enable":true,"period":15,"vmMigrationTimeout":180}',
};

export async function installSettings(api: KubeApi, pki: Pki): Promise<void> {
  for (const [name, value] of Object.entries(DEFAULTS))
    await create(api, `${HARVESTER}/settings`, {
      apiVersion: 'harvesterhci.io/v1beta1',
      kind: 'Setting',
      metadata: { name },
      default: value,
    });
  await create(api, KUBEVIRT_RESOURCE.replace(/\/\w+$/, ''), {
    apiVersion: API_VERSION,
    kind: 'KubeVirt',
    metadata: { name: 'kubevirt' },
    spec: { certificateRotateStrategy: {}, configuration: {} },
    status: { observedKubeVirtVersion: '1.6.0-150700.3.1' },
  });
  await create(api, '/api/v1/namespaces/harvester-system/configmaps', {
    metadata: { name: 'kubevirt-ca' },
    data: { 'ca-bundle': await readFile(pki.ca, 'utf8') },
  });
}

const mebibytesIn = (quantity = '0'): number =>
  Number.parseFloat(quantity) * (quantity.endsWith('Gi') ? 1024 : 1);
const RESERVED = 'harvesterhci.io/reservedMemory';
const reservedIn = (object: string): string => `${object}.metadata.?annotations[?'${RESERVED}'].orValue('')`;

/** The guest gets the limit less what is reserved. */
export const reservedMemoryWebhook: Webhook = {
  name: 'memory.mutator.harvesterhci.io',
  isMutating: true,
  rule: { apiGroups: ['kubevirt.io'], resources: ['virtualmachines'], operations: ['UPDATE'] },
  onlyIf: `${reservedIn('object')} != ${reservedIn('oldObject')}`,
  async admit({ object }) {
    const { metadata, spec } = vmSchema.parse(object);
    const guest =
      mebibytesIn(spec.template.spec.domain?.resources?.limits?.memory) -
      mebibytesIn(metadata.annotations[RESERVED]);
    return guest > 0
      ? { patch: [{ op: 'add', path: '/spec/template/spec/domain/memory', value: { guest: `${guest}Mi` } }] }
      : { code: 422, message: 'reservedMemory cannot be equal or greater than limits.memory' };
  },
};

export function makeSupportBundles(api: KubeApi, signal: AbortSignal): void {
  onEachNew(api, `${HARVESTER}/supportbundles`, signal, async ({ metadata: { namespace, name } }) => {
    const report = (status: object): Promise<void> =>
      api.merge(`${HARVESTER}/namespaces/${namespace}/supportbundles/${name}`, { status });
    await report({ state: 'generating', progress: 30 });
    await pause(1000, signal);
    await report({
      state: 'ready',
      progress: 100,
      filename: `supportbundle_${name}.zip`,
      filesize: 24 * 2 ** 20,
    });
  });
}
