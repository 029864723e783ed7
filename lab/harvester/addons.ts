import type { KubeApi } from '../../src/kube/api.ts';
import { create, oneContainer } from '../cluster/objects.ts';
import { isReady, type Pod, resourceSchema } from '../cluster/resources.ts';
import { HARVESTER } from './names.ts';
import type { Webhook } from './webhooks.ts';

const addonSchema = resourceSchema<{ enabled?: boolean }, { status?: string }>();

const IN_PROGRESS = ['AddonEnabling', 'AddonDisabling'];

/** Harvester's add-on controller. Each add-on's chart is one StatefulSet of the same name. */
export class SimulatedAddons {
  #isInUse = false;

  constructor(private readonly api: KubeApi) {}

  readonly webhook: Webhook = {
    name: 'addons.validator.harvesterhci.io',
    rule: { apiGroups: ['harvesterhci.io'], resources: ['addons'], operations: ['UPDATE'] },
    async admit({ name, object, oldObject }) {
      const [now, before] = [addonSchema.parse(object), addonSchema.parse(oldObject)];
      return now.spec.enabled !== before.spec.enabled && IN_PROGRESS.includes(before.status.status ?? '')
        ? { code: 400, message: `addon ${name} cannot be updated while an operation is in progress` }
        : undefined;
    },
  };

  async add(namespace: string, name: string, enabled = true): Promise<void> {
    this.#isInUse = true;
    await create(this.api, '/api/v1/namespaces', { metadata: { name: namespace } });
    await create(this.api, `${HARVESTER}/namespaces/${namespace}/addons`, {
      apiVersion: 'harvesterhci.io/v1beta1',
      kind: 'Addon',
      metadata: { name },
      spec: { enabled, chart: name, repo: 'lab', version: '1.0.0', valuesContent: '' },
    });
  }

  async reconcile(pods: Pod[]): Promise<void> {
    const { api } = this;
    for (const { metadata, spec, status } of this.#isInUse
      ? await api.list(`${HARVESTER}/addons`, addonSchema)
      : []) {
      const { namespace, name, resourceVersion } = metadata;
      const sets = `/apis/apps/v1/namespaces/${namespace}/statefulsets`;
      const pod = pods.find(
        (candidate) => candidate.metadata.namespace === namespace && candidate.metadata.name === `${name}-0`,
      );
      const next = spec.enabled
        ? pod && isReady(pod)
          ? 'AddonDeploySuccessful'
          : 'AddonEnabling'
        : pod
          ? 'AddonDisabling'
          : 'AddonDisabled';
      if (next === status.status) continue;
      if (next === 'AddonEnabling')
        await create(api, sets, { metadata: { name }, spec: oneContainer(name, 1) });
      if (next === 'AddonDisabling') await api.send('DELETE', `${sets}/${name}`).catch(() => undefined);
      await api.merge(`${HARVESTER}/namespaces/${namespace}/addons/${name}/status`, {
        metadata: { resourceVersion },
        status: { status: next },
      });
    }
  }
}
