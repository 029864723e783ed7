import type { KubeApi } from '../../src/kube/api.ts';
import { listVms, pathOf, type Vm, vmSchema } from './kubevirt-api.ts';
import type { Webhook } from './webhooks.ts';

// Harvester remembers a VM's run strategy while it is halted.

const SAVED = 'harvesterhci.io/vmRunStrategy';

export const savedStrategyOf = ({ metadata }: Vm): string => metadata.annotations[SAVED] || 'RerunOnFailure';

/** A VM that leaves `Halted` gets its saved strategy, whichever one was asked for. */
export function runStrategyWebhook(isDown: () => boolean): Webhook {
  return {
    name: 'mutator.harvesterhci.io',
    isMutating: true,
    rule: { apiGroups: ['kubevirt.io'], resources: ['virtualmachines'], operations: ['UPDATE'] },
    async admit({ object, oldObject }) {
      if (isDown()) throw new Error('no endpoints available for service "harvester-webhook"');
      const [now, before] = [vmSchema.parse(object), vmSchema.parse(oldObject)];
      return before.spec.runStrategy === 'Halted' && now.spec.runStrategy !== 'Halted'
        ? { patch: [{ op: 'replace', path: '/spec/runStrategy', value: savedStrategyOf(now) }] }
        : undefined;
    },
  };
}

export async function saveRunStrategies(api: KubeApi): Promise<void> {
  for (const { metadata, spec } of await listVms(api)) {
    if (spec.runStrategy === 'Halted' || spec.runStrategy === metadata.annotations[SAVED]) continue;
    await api.merge(pathOf('virtualmachines', metadata), {
      metadata: { resourceVersion: metadata.resourceVersion, annotations: { [SAVED]: spec.runStrategy } },
    });
  }
}
