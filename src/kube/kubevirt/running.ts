import type { KubeApi } from '../api.ts';
import { isLive } from '../drain/filters.ts';
import { faultOf } from '../health.ts';
import { podSchema } from '../objects.ts';
import type { Instance } from './vms.ts';

export const isRunning = ({ metadata, status }: Instance): boolean =>
  status.phase === 'Running' && !metadata.deletionTimestamp;

/** An instance exists long before it runs, and only its launcher says why it has no node. */
export async function whyNotRunning(api: KubeApi, instance: Instance): Promise<string | undefined> {
  if (isRunning(instance)) return undefined;
  const { namespace, uid } = instance.metadata;
  const launchers = await api.list(`/api/v1/namespaces/${namespace}/pods`, podSchema, {
    query: { labelSelector: `kubevirt.io/created-by=${uid}` },
  });
  return launchers.filter(isLive).map(faultOf).find(Boolean) ?? `is ${instance.status.phase}`;
}
